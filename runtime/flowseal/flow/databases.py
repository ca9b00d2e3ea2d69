"""A database tells nobody what it is told, unless a statement has it reach out (flow rule 3)."""

import re

from flowseal.flow.values import strings
from flowseal.wire.json import Json

# Quoted text is searched too, since a database can run that. A comment may stand for any space.
_STARTS = r"(?:\A|[;\n\r]|\*/)[^\S\n\r]*+"
_THEN = r"\b\s*+(?:/\*|--|#|%s)"
_OPENS = r"\s*+(?:/\*|--|#|\()"
_ALONE = re.compile(
    "|".join(
        (
            # Other servers, and the web.
            r"dblink|_fdw\b|\bhttp(?:_[a-z]++)?\"?" + _THEN % r"\(",
            r"\baws_(?:s3|lambda)\b|\butl_(?:http|tcp|smtp|inaddr)\b|\bopen(?:rowset|datasource)\b",
            r"\b(?:master|source)_host\b|\bprimary_conninfo\b|\b(?:replica|slave)of\b",
            _STARTS + r"migrate[\s;]++[^\s;]++[\s;]++\d",
            r"\b(?:dbms_(?:ldap|cloud|scheduler)|httpuritype|sp_(?:addlinkedserver|oacreate))\b",
            r"\bsp_invoke_external_rest_endpoint\b|\bbulk\s++insert\b",
            # ClickHouse's table functions and engines, and Neo4j's loaders.
            r"\b(?:url|s3|gcs|hdfs|remote(?:secure)?|mysql|postgresql|mongodb|redis|[jo]dbc|kafka"
            r"|azureblobstorage|iceberg|deltalake|hudi|executable)(?:cluster)?[`\"]?" + _OPENS,
            r"\bload" + _THEN % r"csv\b|//",
            r"\bapoc[`\s]*+\.[`\s]*+(?:load|import|export|bolt|cypher|periodic|do|es|ml|nlp)\b",
            # Its machine's files and programs.
            r"\b(?:lo_export|pg_file_write|outfile|dumpfile|load_file|sys_exec|xp_\w++)\b",
            # Code, and names or statements that are put together as it runs.
            _STARTS + "do" + _THEN % r"[$']|e'|language\b",
            r"\b(?:query_to_xml\w*+|ts_stat|ts_rewrite)\b|\bu&\"",
        )
    )
)
_TOGETHER = (
    ("copy", "program"),
    ("create", "extension"),
    ("create", "function"),
    ("create", "procedure"),
    ("subscription", "connection"),
    ("server", "options"),
    ("alter", "system"),
    ("engine", "connection"),
    ("prepare", "execute"),
    ("execute", "immediate"),
)


def reaches_out(arguments: Json) -> bool:
    """Whether a call shows one of the known ways. Only the account's rights close them all."""
    text = ";".join(strings(arguments)).lower()
    words = set(re.findall(r"[a-z_]+", text))
    return bool(_ALONE.search(text)) or any(map(words.issuperset, _TOGETHER))
