"""Hadoop configuration directories, written by hand."""

RM = "yarn.resourcemanager."


def prop(name, value, more=""):
    return f"  <property><name>{name}</name><value>{value}</value>{more}</property>\n"


def final(name, value):
    return prop(name, value, "<final>true</final>")


def include(href, fallback=None):
    inner = "" if fallback is None else f"<xi:fallback>{fallback}</xi:fallback>"
    return f'  <xi:include href="{href}">{inner}</xi:include>\n'


def conf(*parts, prolog='<?xml version="1.0"?>\n'):
    return f'{prolog}<configuration xmlns:xi="http://www.w3.org/2001/XInclude">\n{"".join(parts)}</configuration>\n'


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def contents(directory):
    """Each file's and subdirectory's mode and bytes."""
    return {
        str(path.relative_to(directory)): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }
