"""Function calls that run a shell command."""

import os
import subprocess

import vinecache.taskvine as vine


def shell_library(run, mode="fork", **options):
    def shell(command):
        environment = {**os.environ, "TMPDIR": os.getcwd()}
        return subprocess.check_output(command, shell=True, text=True, env=environment)

    library = run.m.create_library_from_functions(
        "shell", shell, add_env=False, exec_mode=mode, **options
    )
    library.set_cores(2)
    library.set_function_slots(1 if mode == "direct" else 2)
    return library


def call(command, **inputs):
    task = vine.FunctionCall("shell", "shell", command)
    for name, file in inputs.items():
        task.add_input(file, name)
    return task
