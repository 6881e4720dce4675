"""Sliders that redraw a figure."""

import base64
import html
import io
import traceback
import uuid
from collections.abc import Callable, Sequence

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

# A widget whose kernel has gone is left as a line of error text, with no elements in it.
HIDE_DEAD_WIDGET = (
    ".jp-OutputArea:has(.wattbook-still) .jp-OutputArea-output.jupyter-widgets:not(:has(*)) { display: none }"
)


def explore(draw: Callable[..., Figure], **choices: Sequence) -> None:
    """Show a slider for each argument of `draw`, starting at its middle choice, above the figure that it returns.

    The figure belongs to the widget, so the kernel restores it with the sliders when the page is reloaded. Where no
    kernel stands behind the sliders, as in a saved notebook or a report, a still of the first figure shows instead.
    If a redraw fails, its error takes the figure's place.

    Parameters
    ----------
    draw
        A function that takes the sliders' values by name, and returns a figure.
    choices
        For each of its arguments, the values that the slider offers.
    """
    import ipywidgets
    from IPython.display import display

    sliders = {
        name: ipywidgets.SelectionSlider(
            options=list(values),
            index=len(values) // 2,
            description=name.replace("_", " "),
            continuous_update=False,
            style={"description_width": "initial"},
            layout={"width": "28em", "max_width": "100%"},
        )
        for name, values in choices.items()
    }

    def drawn() -> bytes:
        return _png(draw, {name: slider.value for name, slider in sliders.items()})

    def redraw(_change: object) -> None:
        message.value = "Drawing…"
        picture.layout.visibility = "hidden"  # an old picture must never stand under new values
        try:
            picture.value = drawn()
        except (Exception, KeyboardInterrupt) as error:  # ipywidgets would only write it to a log
            cause = html.escape("".join(traceback.format_exception_only(error)))
            message.value = f'<b role="alert">These settings could not be drawn. {cause}</b>'
        else:
            picture.layout.visibility = "visible"
            message.value = ""

    picture = ipywidgets.Image(value=drawn(), layout={"max_width": "100%", "align_self": "flex-start"})
    message = ipywidgets.HTML(layout={"min_height": "2em"})
    for slider in sliders.values():
        slider.observe(redraw, "value")

    still_id = f"still-{uuid.uuid4().hex}"
    hide_still = ipywidgets.HTML(f"<style>#{still_id} {{ display: none }}</style>")
    controls = ipywidgets.Box(list(sliders.values()), layout={"flex_flow": "row wrap"})
    display(ipywidgets.VBox([controls, message, picture, hide_still]).add_class("wattbook-explorer"))
    settings = ", ".join(f"{slider.description} {slider.value}" for slider in sliders.values())
    caption = f"The explorer at {settings}. Run the notebook in JupyterLab to move its sliders."
    forms = {"text/html": _still(picture.value, still_id, caption), "text/plain": caption}
    display(forms, raw=True)


def _png(draw: Callable[..., Figure], values: dict[str, object]) -> bytes:
    """The picture that `draw` makes. Its figures are closed even if it fails, or the next cell would show them."""
    open_before = set(plt.get_fignums())
    png = io.BytesIO()
    try:
        draw(**values).savefig(png, dpi=90, metadata={"Software": None})
    finally:
        for number in set(plt.get_fignums()) - open_before:
            plt.close(number)
    return png.getvalue()


def _still(png: bytes, element_id: str, caption: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return (
        f'<div id="{element_id}" class="wattbook-still"><style>{HIDE_DEAD_WIDGET}</style>'
        f'<img src="{source}" alt="The explorer\'s figure"><p><i>{html.escape(caption)}</i></p></div>'
    )
