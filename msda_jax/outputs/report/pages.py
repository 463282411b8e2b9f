"""The templates of the HTML pages."""

import jinja2


def environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("msda_jax.outputs", "report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
