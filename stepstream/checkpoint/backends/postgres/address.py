"""Reads a postgresql:// URL, and names it without its password."""

import re
from contextlib import suppress
from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from stepstream.errors import StoreError

ConnectionParameters = dict[str, Any]

# A password with a bare @, / or ? in it spills into these parts, which messages do show.
_SPILLS = {"user": r"\?", "host": "@", "port": "[^0-9,]", "dbname": "@"}


def parse(url: str) -> ConnectionParameters:
    """The connection parameters in `url`."""
    with suppress(ProgrammingError, ValueError):  # their messages quote the URL
        found = conninfo_to_dict(url)
        spilt = any(re.search(sign, str(found.get(part, ""))) for part, sign in _SPILLS.items())
        if not spilt and "\0" not in url:
            return found
    raise StoreError(
        "The PostgreSQL URL is malformed, or has an option that libpq does not know. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, and percent-encode each "
        "special character in a part, as urllib.parse.quote(password, safe='') does."
    )


def name_of(parameters: ConnectionParameters) -> str:
    """Names a database in messages, without its password."""
    user = f"{parameters['user']}@" if "user" in parameters else ""
    port = f":{parameters['port']}" if "port" in parameters else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
