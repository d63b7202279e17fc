"""Template filters that render values with `console.display`."""

from django import template

from agentserver.console import display

register = template.Library()

register.filter(display.badge)
register.filter(display.clipped)
register.filter(display.document)
register.filter(display.duration)
register.filter(display.moment)
register.filter(display.reference)
register.filter(display.short)


@register.filter
def line(value: object) -> str:
    """A value as JSON on one line."""
    return display.as_json(value, None)
