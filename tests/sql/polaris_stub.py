"""Polaris's namespaces and generic tables, written from its specification, with one catalog."""

import json
import uuid

from werkzeug import Response
from werkzeug.exceptions import HTTPException
from werkzeug.routing import Map, Rule

CATALOG, CLIENT, SECRET = "main", "robot", "never-show-this-login"
NAMESPACES = f"/api/catalog/v1/{CATALOG}/namespaces"
TABLES = f"/api/catalog/polaris/v1/{CATALOG}/namespaces/<namespace>/generic-tables"
ROUTES = Map(
    [
        Rule("/api/catalog/v1/config", endpoint="config"),
        Rule(NAMESPACES, endpoint="namespaces"),
        Rule(f"{NAMESPACES}/<namespace>", endpoint="namespace"),
        Rule(TABLES, endpoint="tables"),
        Rule(f"{TABLES}/<name>", endpoint="table"),
    ]
)


def reply(body=None, status=200):
    return Response(
        None if body is None else json.dumps(body),
        204 if body is None else status,
        content_type="application/json",
    )


def error(status, kind, message=""):
    return reply({"error": {"type": kind, "message": message, "code": status}}, status)


def page(request, key, items):
    """A client that sends no token gets everything."""
    start = int(request.args.get("pageToken") or 0)
    end = start + 2 if "pageToken" in request.args else len(items)
    return reply({key: items[start:end], "next-page-token": str(end) if end < len(items) else None})


class Stub:
    def __init__(self):
        self.tokens, self._properties, self._tables = set(), {}, {}

    def new_token(self):
        self.tokens.add(token := uuid.uuid4().hex)
        return token

    def __call__(self, request):
        if request.path == "/api/catalog/v1/oauth/tokens":
            asked = [request.form.get(name) for name in ("client_id", "client_secret", "scope")]
            if asked != [CLIENT, SECRET, "PRINCIPAL_ROLE:ALL"]:
                return reply({"error": "unauthorized_client", "error_description": str(asked)}, 401)
            return reply({"access_token": self.new_token(), "token_type": "bearer", "expires_in": 3600})
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return error(401, "NotAuthorizedException")
        try:
            endpoint, parts = ROUTES.bind_to_environ(request.environ).match()
        except HTTPException as unknown:
            return unknown
        if "namespace" in parts and parts["namespace"] not in self._tables:
            return error(404, "NoSuchNamespaceException")
        return getattr(self, f"_{endpoint}_route")(request, **parts)

    def _config_route(self, request):
        if request.args.get("warehouse") != CATALOG:
            return error(404, "NotFoundException", "Unable to find warehouse")
        return reply({"defaults": {}, "overrides": {"prefix": CATALOG}})

    def _namespaces_route(self, request):
        if request.method == "GET":
            own = [
                name
                for name in sorted(self._tables)
                if name.rpartition("\x1f")[0] == request.args.get("parent", "")
            ]
            return page(request, "namespaces", [name.split("\x1f") for name in own])
        if (name := "\x1f".join(request.json["namespace"])) in self._tables:
            return error(409, "AlreadyExistsException")
        self._properties[name], self._tables[name] = request.json.get("properties", {}), {}
        return reply(request.json)

    def _namespace_route(self, request, namespace):
        if request.method == "GET":
            return reply({"namespace": namespace.split("\x1f"), "properties": self._properties[namespace]})
        if self._tables[namespace]:
            return error(409, "NamespaceNotEmptyException")
        del self._tables[namespace]
        return reply()

    def _tables_route(self, request, namespace):
        tables = self._tables[namespace]
        if request.method == "GET":
            return page(
                request,
                "identifiers",
                [{"namespace": namespace.split("\x1f"), "name": name} for name in sorted(tables)],
            )
        if tables.setdefault(request.json["name"], request.json) is not request.json:
            return error(409, "AlreadyExistsException")
        return reply({"table": request.json})

    def _table_route(self, request, namespace, name):
        if name not in self._tables[namespace]:
            return error(404, "NoSuchTableException")
        if request.method == "GET":
            return reply({"table": self._tables[namespace][name]})
        del self._tables[namespace][name]
        return reply()
