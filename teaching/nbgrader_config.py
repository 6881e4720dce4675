c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "wattbook"
c.ClearSolutions.code_stub = {"python": '# Your code here.\nraise NotImplementedError("this task has no answer yet")'}
c.GenerateAssignment.force = True  # otherwise a changed master is skipped, and the old copy is handed out

# Each task is marked by itself, in place of running the whole notebook.
c.GradeEachTask.timeout = 60  # seconds for a task
c.Autograde.sanitize_preprocessors = [
    "wattbook.teaching.grading.RestoreCells",
    "nbgrader.preprocessors.ClearOutput",
    "nbgrader.preprocessors.OverwriteKernelspec",
    "nbgrader.preprocessors.OverwriteCells",
]
c.Autograde.autograde_preprocessors = [
    "wattbook.teaching.grading.GradeEachTask",
    "nbgrader.preprocessors.SaveAutoGrades",
    "nbgrader.preprocessors.AssignLatePenalties",
]
