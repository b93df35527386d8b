"""A chat template is a stranger's code, so it runs in Jinja's sandbox, with what transformers offers one."""

import datetime
import json
from typing import Any, ClassVar, NoReturn

import jinja2
import jinja2.ext
import jinja2.meta
import jinja2.sandbox

from orchestrator.common.errors import DataError

_TODAY = datetime.datetime(2025, 1, 1)  # Some templates print the date, and a suite must feed the same text every day.


def compile_template(source: str, file: str) -> tuple[jinja2.Template, set[str]]:
    """Return the template, and the variables that it reads."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _TODAY.strftime}
    try:
        return environment.from_string(source), jinja2.meta.find_undeclared_variables(environment.parse(source))
    except jinja2.TemplateSyntaxError as error:
        raise DataError(f"{file}: line {error.lineno} of the chat template: {error.message}") from None


class _GenerationTag(jinja2.ext.Extension):
    """Templates mark the assistant's turns with this tag, for training. It changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    """Jinja's own filter escapes HTML, and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


def _refuse(message: str) -> NoReturn:
    raise DataError(str(message))
