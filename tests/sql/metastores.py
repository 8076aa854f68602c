"""A server of each kind of metastore, behind a relay that can fail, and another Lance client of it."""

import contextlib
import io
import json
import re
import socket
import socketserver
import threading
import time
import uuid
from http.client import HTTPConnection

import boto3
import polaris_stub
from lance_namespace import CreateNamespaceRequest, DeclareTableRequest, DescribeTableRequest
from lance_namespace_impls import glue, hive2, hive3, iceberg, polaris, unity
from moto.moto_server.werkzeug_app import create_backend_app
from programs import CACHE, HERE, fetched, free_port, java, running
from servers import KEY, REGION, SECRET, serving
from thrift_files.libraries.thrift_hive_metastore_client import ttypes
from werkzeug import Response


@contextlib.contextmanager
def started(kind, folder):
    (folder / "server").mkdir()
    with contextlib.ExitStack() as stack:
        yield kind(stack, folder / "server")


class Metastore:
    """`options` make `db.t` a whole name. `faults` are what befalls the next requests that fit a pattern."""

    parent, renames, vends = [], False, False

    def __init__(self, folder):
        self.folder, self.faults, self.amend = folder, [], lambda request, reply: reply

    def take_fault(self, line):
        own = next((fault for fault in self.faults if re.search(fault[0], line)), None)
        return own and self.faults.pop(self.faults.index(own))[1]

    def create_namespace(self, name):
        self.peer.create_namespace(CreateNamespaceRequest(id=[*self.parent, name], properties={}))

    def register(self, namespace, name, location):
        self.peer.declare_table(DeclareTableRequest(id=[*self.parent, namespace, name], location=location))

    def location(self, namespace, name):
        return self.peer.describe_table(DescribeTableRequest(id=[*self.parent, namespace, name])).location


class OverHttp(Metastore):
    CREATE, DROP, ANY = r"POST \S*tables$|CreateTable", r"DELETE \S*tables/|DeleteTable", ""

    def relay(self, stack):
        self.endpoint = stack.enter_context(serving(self._answer))

    def _answer(self, request):
        fault = self.take_fault(f"{request.method} {request.path}{request.headers.get('X-Amz-Target', '')}")
        if fault == "throttle":
            request.get_data()
            return self.throttled()
        if fault == "stall":
            time.sleep(3)
        reply = self.carry_out(request)
        if fault == "lose":
            return Response("<html>Bad Gateway</html>", 502)
        if reply.status_code == 200 and reply.data.startswith(b"{"):
            reply.data = json.dumps(self.amend(request, json.loads(reply.data)))
        return reply

    def throttled(self):
        return Response("slow down", 429, {"Retry-After": "0"})

    def forward(self, request, target):
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port)) as server:
            server.request(request.method, target, request.get_data(), {"Content-Type": "application/json"})
            reply = server.getresponse()
            return Response(reply.read(), reply.status, content_type="application/json")

    def post(self, path, body, **headers):
        with contextlib.closing(HTTPConnection(self.endpoint.removeprefix("http://"))) as server:
            server.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **headers})
            assert (reply := server.getresponse()).status == 200, reply.read()


class Glue(OverHttp):
    """Moto's, which the relay gives pages of two."""

    def __init__(self, stack, folder):
        super().__init__(folder)
        self._moto, self._lock, self.keys = create_backend_app("glue"), threading.Lock(), []
        self.relay(stack)
        own = {"endpoint": self.endpoint, "region": REGION, "access_key_id": KEY, "secret_access_key": SECRET}
        self.options, self.peer = {"impl": "glue", **own}, glue.GlueNamespace(**own)
        self.client = boto3.client(
            "glue", REGION, endpoint_url=self.endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )

    def throttled(self):
        return Response(json.dumps({"__type": "ThrottlingException", "Message": "Rate exceeded"}), 400)

    def carry_out(self, request):
        self.keys.append(
            re.search("Credential=([^/]*)/.*/glue/aws4_request", request.headers["Authorization"])[1]
        )
        with self._lock:
            reply = Response.from_app(
                self._moto, request.environ | {"wsgi.input": io.BytesIO(request.get_data())}, buffered=True
            )
        if listing := re.search(r"Get(Table|Database)s$", request.headers["X-Amz-Target"]):
            start, body = int(json.loads(request.data).get("NextToken", 0)), json.loads(reply.data)
            if (key := f"{listing[1]}List") in body:
                more = {"NextToken": str(start + 2)} if start + 2 < len(body[key]) else {}
                reply.data = json.dumps({key: body[key][start : start + 2], **more})
        return reply

    def add_foreign(self, namespace, name):
        self.client.create_table(
            DatabaseName=namespace,
            TableInput={"Name": name, "StorageDescriptor": {"Location": "s3://none/x"}},
        )


class Polaris(OverHttp):
    parent, vends = [polaris_stub.CATALOG], True

    def __init__(self, stack, folder):
        super().__init__(folder)
        self.carry_out = polaris_stub.Stub()
        self.relay(stack)
        self._token, login = self.carry_out.new_token(), f"{polaris_stub.CLIENT}:{polaris_stub.SECRET}"
        self.options = {
            "impl": "polaris",
            "endpoint": self.endpoint,
            "credential": login,
            "parent": self.parent[0],
        }
        self.peer = polaris.PolarisNamespace(
            **{"polaris.endpoint": self.endpoint, "polaris.auth_token": self._token}
        )

    def add_foreign(self, namespace, name):
        path = polaris_stub.TABLES.replace("<namespace>", namespace)
        self.post(
            path,
            {"name": name, "format": "delta", "base-location": "s3://none/x"},
            Authorization=f"Bearer {self._token}",
        )

    def with_keys(self, request, reply, keys):
        asks = request.headers.get("Polaris-Generic-Table-Access-Delegation") == "vended-credentials"
        return reply | {"storage-access-configs": icebergs_keys(keys())} if asks else reply


def icebergs_keys(keys):
    names = ["access-key-id", "secret-access-key", "session-token", "session-token-expires-at-ms"]
    config = {f"s3.{name}": str(value) for name, value in zip(names, keys, strict=True)}
    return [
        {"prefix": "s3://", "config": config},
        {"prefix": "s3://another-bucket/", "config": {"s3.access-key-id": "wrong"}},
    ]


class Iceberg(OverHttp):
    """Iceberg's servlet knows no prefix, so the relay announces one and takes it out again."""

    parent, renames, vends = ["main"], True, True

    def __init__(self, stack, folder):
        super().__init__(folder)
        self.port = free_port()
        stack.enter_context(
            running(
                [*java(fetched("iceberg") / "*"), HERE / "IcebergServer.java", self.port], folder, self.port
            )
        )
        self.relay(stack)
        self.options = {"impl": "iceberg", "endpoint": self.endpoint, "parent": "main"}
        self.peer = iceberg.IcebergNamespace(endpoint=self.endpoint)

    def carry_out(self, request):
        if request.path == "/v1/config":
            return Response(json.dumps({"defaults": {"prefix": "served"}, "overrides": {}}))
        assert request.path.startswith("/v1/served/")
        return self.forward(
            request,
            request.environ["RAW_URI"].replace("/served", "", 1).replace("pageSize=100", "pageSize=2"),
        )

    def add_foreign(self, namespace, name):
        schema = {"type": "struct", "fields": [{"id": 1, "name": "x", "type": "int", "required": False}]}
        self.post(f"/v1/served/namespaces/{namespace}/tables", {"name": name, "schema": schema})

    def with_keys(self, request, reply, keys):
        asks = request.headers.get("X-Iceberg-Access-Delegation") == "vended-credentials"
        return reply | {"storage-credentials": icebergs_keys(keys())} if asks else reply


class Unity(OverHttp):
    parent, vends, API = ["main"], True, "/api/2.1/unity-catalog"

    def __init__(self, stack, folder):
        super().__init__(folder)
        self.port = free_port()
        (folder / "etc/conf").mkdir(parents=True)
        (folder / "etc/conf/server.properties").write_text("server.env=test\nserver.authorization=disable\n")
        (folder / "etc/conf/hibernate.properties").write_text(
            "hibernate.connection.driver_class=org.h2.Driver\nhibernate.hbm2ddl.auto=update\n"
            "hibernate.connection.url=jdbc:h2:mem:unity;DB_CLOSE_DELAY=-1\n"
        )
        command = [
            *java(fetched("unity") / "*"),
            "io.unitycatalog.server.UnityCatalogServer",
            "--port",
            self.port,
        ]
        stack.enter_context(
            running(command, folder, self.port, AWS_EC2_METADATA_DISABLED="true", AWS_REGION=REGION)
        )
        self.relay(stack)
        self.post(f"{self.API}/catalogs", {"name": "main"})
        self.options = {"impl": "unity", "endpoint": self.endpoint, "catalog": "main", "parent": "main"}
        self.peer = unity.UnityNamespace(**{"unity.endpoint": self.endpoint})

    def carry_out(self, request):
        # The server's own keys are fixed and never expire, or else come from AWS.
        if request.path.endswith("/temporary-table-credentials"):
            return Response("{}")
        target = request.environ["RAW_URI"]
        return self.forward(request, f"{target}&max_results=2" if "?" in target else target)

    def _add(self, namespace, name, location, properties):
        field = json.dumps({"name": "x", "type": "long", "nullable": True, "metadata": {}})
        column = {"name": "x", "type_text": "bigint", "type_name": "LONG", "type_json": field, "position": 0}
        table = {"catalog_name": "main", "schema_name": namespace, "name": name, "storage_location": location}
        self.post(
            f"{self.API}/tables",
            table
            | {
                "table_type": "EXTERNAL",
                "data_source_format": "TEXT",
                "columns": [column],
                "properties": properties,
            },
        )

    def register(self, namespace, name, location):
        """The peer's own placeholder column is one that this server refuses."""
        self._add(namespace, name, location, {"table_type": "lance", "managed_by": "storage"})

    def add_foreign(self, namespace, name):
        self._add(namespace, name, f"file://{self.folder}/{uuid.uuid4().hex}", {})

    def with_keys(self, request, reply, keys):
        if not request.path.endswith("/temporary-table-credentials"):
            return reply
        *own, expiry = keys()
        names = ["access_key_id", "secret_access_key", "session_token"]
        return {"aws_temp_credentials": dict(zip(names, own, strict=True)), "expiration_time": expiry}


class Hive2(Metastore):
    CREATE, DROP, ANY = "create_table", "drop_table", ""
    renames, MAIN = True, "org.apache.hadoop.hive.metastore.HiveMetaStore"

    def __init__(self, stack, folder):
        super().__init__(folder)
        self.port = free_port()
        site = {
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"file://{folder}/warehouse",
            "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
            "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
        }
        entries = "".join(
            f"<property><name>{name}</name><value>{value}</value></property>" for name, value in site.items()
        )
        (folder / "hive-site.xml").write_text(f"<configuration>{entries}</configuration>")
        (folder / "log.properties").write_text("rootLogger.level = warn\n")
        command = [
            *java(folder, self.jars() / "*"),
            "-Dlog4j.configurationFile=log.properties",
            self.MAIN,
            "-p",
            self.port,
        ]
        stack.enter_context(running(command, folder, self.port))
        relay = stack.enter_context(
            socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: self._relay(client))
        )
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(relay.shutdown)
        self.uri, name = f"thrift://127.0.0.1:{self.port}", type(self).__name__.lower()
        self.options = {
            "impl": name,
            "hadoop.hive.metastore.uris": f"thrift://127.0.0.1:{relay.server_address[1]}",
        }
        self.options |= {"parent": self.parent[0]} if self.parent else {}
        self.peer = (hive3.Hive3Namespace if self.parent else hive2.Hive2Namespace)(
            uri=self.uri, root=f"file://{folder}/warehouse"
        )

    def jars(self):
        return CACHE / "spark/3.5.10/pyspark/jars"

    def _relay(self, client):
        """Thrift has no status for throttling. An overloaded server hangs up."""

        def replies():
            with contextlib.suppress(OSError):
                while (reply := server.recv(1 << 16)) and not lost:
                    client.sendall(reply)
                client.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as server, contextlib.suppress(OSError):
            lost = False
            threading.Thread(target=replies, daemon=True).start()
            while (request := client.recv(1 << 16)) and (
                fault := self.take_fault(request.decode("latin-1"))
            ) != "throttle":
                lost = fault == "lose"
                time.sleep(3 * (fault == "stall"))
                server.sendall(request)
            server.shutdown(socket.SHUT_RDWR)

    def _add(self, namespace, name, parameters, input_format):
        serde = ttypes.SerDeInfo(
            serializationLib="org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", parameters={}
        )
        storage = ttypes.StorageDescriptor(cols=[], inputFormat=input_format, serdeInfo=serde, parameters={})
        with self.peer.client as client:
            client.create_table(
                ttypes.Table(
                    name,
                    namespace,
                    sd=storage,
                    partitionKeys=[],
                    parameters=parameters,
                    tableType="EXTERNAL_TABLE",
                )
            )
            return client.get_table(namespace, name).sd.location.removeprefix("file:")

    def register_as_java_does(self, namespace, name):
        """Without the parameter EXTERNAL, the metastore takes the table for its own. Gives its folder."""
        return self._add(namespace, name, {"table_type": "LANCE"}, "org.lance.mapred.LanceInputFormat")

    def add_foreign(self, namespace, name):
        self._add(namespace, name, {}, "org.apache.hadoop.mapred.TextInputFormat")


class Hive3(Hive2):
    parent = ["hive"]

    def jars(self):
        return fetched("hive3")
