"""`howdah explain`: says in plain words what happened in a run, and why."""

import gc

from howdah.cli import inspecting
from howdah.cli.options import Parser
from howdah.tools.inspection.explanation import explain_job
from howdah.tools.inspection.names import no_such_task
from howdah.tools.inspection.replay import read_history
from howdah.tools.inspection.story import tell_task
from howdah.tools.terminal import command


def main(arguments: list[str]) -> int:
    parser = Parser(
        "explain",
        "Says why a job failed, where its time went and which setting is worth changing.\n"
        "Given a task, tells its story.",
        "",
        "m3",
        "job_1700000000000_0001 2.r0",
    )
    inspecting.add_run(parser)
    inspecting.add_task(parser, "such as m3, r0, 2.m3 for step 2, or a full id")
    parsed = parser.parse_args(arguments)
    gc.disable()  # A run's history is many objects and no garbage, so collecting wastes time.
    with inspecting.reading():
        run, reference = inspecting.run_and_task(parsed.run, parsed.task)
        history = read_history(run)
        if reference is None:
            inspecting.print_sections(explain_job(run, history, command))
        else:
            tasks = {task.name: task for task in history.tasks.values()}
            if reference.task not in tasks:
                raise no_such_task(reference.task, tasks)
            inspecting.print_sections(tell_task(history, tasks[reference.task]))
        inspecting.check_log(run)
    return 0
