"""Reads and alters JVM class files. As a program, it lists the Spark internals that a jar uses."""

import re
import struct
import sys
import zipfile

TEXT, LONG, DOUBLE, CLASS, METHOD, INTERFACE_METHOD = 1, 5, 6, 7, 10, 11
CONSTANT_BYTES = {3: 4, 4: 4, 5: 8, 6: 8, 7: 2, 8: 2, 9: 4, 10: 4, 11: 4, 12: 4, 15: 3, 16: 2, 18: 4}
PUBLIC_ABSTRACT = 0x0401
# What Spark documents for applications and data sources.
PUBLIC = re.compile(
    r"org\.apache\.spark\.(sql\.(connector|sources|types|util|vectorized)\..*|(sql\.|rdd\.)?\w+)(?<!Manager)"
)


def number(data, at):
    return int.from_bytes(data[at : at + 2], "big")


def text_constant(text):
    return struct.pack(">BH", TEXT, len(text)) + text.encode()


def constants(data):
    """Each constant's kind and bytes by its index, and the offset at which they end."""
    pool, at, index = {}, 10, 1
    while index < number(data, 8):
        kind = data[at]
        start, size = (at + 3, number(data, at + 1)) if kind == TEXT else (at + 1, CONSTANT_BYTES[kind])
        pool[index], at = (kind, data[start : start + size]), start + size
        index += 2 if kind in (LONG, DOUBLE) else 1
    return pool, at


def calls(data):
    """The methods that a class calls, each as `java/lang/Class.getName`."""
    pool, _ = constants(data)

    def name(index):
        return pool[number(pool[index][1], 0)][1].decode()

    methods = [value for kind, value in pool.values() if kind in (METHOD, INTERFACE_METHOD)]
    return {f"{name(number(method, 0))}.{name(number(method, 2))}" for method in methods}


def with_abstract_method(interface, name, descriptor):
    _, end = constants(interface)
    count = number(interface, 8)
    fields = end + 8 + 2 * number(interface, end + 6)
    assert number(interface, fields) == 0
    return b"".join(
        [
            interface[:8] + struct.pack(">H", count + 2) + interface[10:end],
            text_constant(name) + text_constant(descriptor),
            interface[end : fields + 2],
            struct.pack(">5H", number(interface, fields + 2) + 1, PUBLIC_ABSTRACT, count, count + 1, 0),
            interface[fields + 4 :],
        ]
    )


def classes(jar):
    with zipfile.ZipFile(jar) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name.endswith(".class")}


def spark_internals(jar):
    """Lines of a module and a class. Reads and writes need the connector's; a guard covers Catalyst's."""
    lines = set()
    for name, data in classes(jar).items():
        module = "catalyst" if name.startswith("io/lancet/spark/catalyst/") else "connector"
        pool, _ = constants(data)
        for kind, value in pool.values():
            used = kind == CLASS and re.search(r"org/apache/spark/[\w/]+", pool[number(value, 0)][1].decode())
            if used and not PUBLIC.fullmatch(dotted := used[0].replace("/", ".")):
                lines.add(f"{module} {dotted.removeprefix('org.apache.spark.')}")
    return sorted(lines)


if __name__ == "__main__":
    print(*spark_internals(sys.argv[1]), sep="\n")
