"""Explorers and verdicts in a real JupyterLab. test_notebooks.py tries each notebook's own explorer."""

import nbformat

EXPLORER = """
import wattbook as wb
def draw(size):
    figure, ax = wb.plots.figure()
    ax.plot([0, 1 / size])
    return figure
wb.plots.explore(draw, size=[0, 1, 2])
wb.Report("demo").claim("Figure 1", "It rises", "up", "up", "VERDICT")
"""


def test_open_notebooks_keep_apart_errors_show_and_a_still_outlives_the_kernel(lab):
    colours = {}
    for verdict in ("reproduced", "differs"):
        cell = nbformat.v4.new_code_cell(EXPLORER.replace("VERDICT", verdict))
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[cell], metadata=kernel), lab.folder / f"{verdict}.ipynb"
        )
        lab.open(f"{verdict}.ipynb")
        lab.run_all()
        colours[verdict] = lab.wait(
            f"getComputedStyle({lab.NOTEBOOK}.node.querySelector('.verdict')).background"
        )
    first = lab.picture()
    assert "ZeroDivisionError" in lab.nudge(0)
    assert not lab.get(f"{lab.EXPLORER}.querySelector('img').checkVisibility({{visibilityProperty: true}})")

    lab.open("reproduced.ipynb")
    assert (
        lab.get(f"getComputedStyle({lab.NOTEBOOK}.node.querySelector('.verdict')).background")
        == colours["reproduced"]
    )
    assert colours["reproduced"] != colours["differs"]
    assert lab.picture() == first
    still = f"{lab.NOTEBOOK}.node.querySelector('.wattbook-still img')?.checkVisibility()"
    assert lab.get(still) is False

    lab.browser.execute_async_script(
        f"{lab.NOTEBOOK}.sessionContext.restartKernel().then(() => arguments[0]())"
    )
    lab.reload()
    lab.wait(f"{still} && {lab.NOTEBOOK}.node.textContent.includes('model not found')")
    assert "model not found" not in lab.get(f"{lab.NOTEBOOK}.node.innerText")
