c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "wattbook"
c.ClearSolutions.code_stub = {"python": '# Your code here.\nraise NotImplementedError("this task has no answer yet")'}
c.Execute.timeout = 120
