"""Template filters that render values with `console.display`."""

from django import template
from django.utils.html import format_html

from agentserver.console import amounts, display, rendering, repeats, whole

register = template.Library()

register.filter(amounts.dollars)
register.filter(amounts.number)
register.filter(display.badge)
register.filter("clipped", display.openable)
register.filter("shortened", display.clipped)  # For where a link cannot go.
register.filter(display.document)
register.filter(display.duration)
register.filter(display.moment)
register.filter(display.reference)
register.filter(display.short)
register.filter(rendering.markdown)
register.filter(rendering.media)


@register.filter
def line(value: object) -> str:
    """A value as JSON on one line."""
    return display.as_json(value, None)


@register.filter
def whole_link(value: object, label: str) -> str:
    """A link to a value that is not shown, as JSON."""
    return whole.link(display.as_json(value), label)


@register.simple_tag(takes_context=True)
def once(context: template.Context) -> str:
    """The hidden field by which a form that is sent twice takes effect once."""
    opened = repeats.stamp(context["request"])
    return format_html('<input type="hidden" name="{}" value="{}">', repeats.FIELD, opened)
