"""run_workflow.py REPOSITORY WORKFLOW CHECKOUT CPATCH STORE [DROPPED]: runs a workflow locally.

Each job gets its own directories, and only outputs and artifacts pass between them. The cache
"restores" the binary and the store that the test has. The artifact DROPPED is not uploaded.
Prints each job's name and result.
"""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

repository, workflow, checkout, cpatch, store = (
    Path(argument).resolve() for argument in sys.argv[1:6]
)
dropped_artifacts = sys.argv[6:]
artifacts = Path("artifacts").resolve()


def evaluate_expression(expression, context):
    def resolve_reference(match):
        value = context
        for name in match[0].split("."):
            value = value.get(name, "") if value else ""
        return repr(value)

    expression = re.sub(
        r"\b(inputs|steps|matrix|needs|runner)\.[\w.-]+", resolve_reference, expression
    )
    expression = expression.replace("!cancelled()", "True").replace("&&", "and")
    return eval(expression, {"fromJSON": json.loads})


def expand_expressions(text, context):
    return re.sub(
        r"\$\{\{(.*?)\}\}", lambda match: str(evaluate_expression(match[1], context)), str(text)
    )


def expand_values(table, context):
    return {name: expand_expressions(text, context) for name, text in table.items()}


def read_key_values(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


class Job:
    def __init__(self, name, variables):
        self.directory = Path("jobs", name).resolve()
        self.workspace, self.temp = self.directory / "workspace", self.directory / "temp"
        self.workspace.mkdir(parents=True)
        self.temp.mkdir()
        self.failed = False
        self.variables = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(self.temp), **variables}
        self.variables.update(
            RUNNER_ARCH="X64", GITHUB_STEP_SUMMARY=str(self.directory / "summary.md")
        )

    def run_steps(self, steps, context):
        context = {**context, "steps": {}, "runner": {"temp": str(self.temp), "arch": "X64"}}
        for step in steps:
            condition = str(step.get("if", "True")).strip("${} ")
            if evaluate_expression(condition, context) and (
                not self.failed or "cancelled" in condition
            ):
                if "run" in step:
                    context["steps"][step.get("id")] = {"outputs": self.run_script(step, context)}
                else:
                    self.run_action(
                        step["uses"].split("@")[0], expand_values(step.get("with", {}), context)
                    )
        return context

    def run_script(self, step, context):
        assert "${{" not in step["run"], "a run step interpolates an expression into its script"
        files = {
            name: self.directory / name for name in ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH")
        }
        for file in files.values():
            file.write_text("")
        variables = {**self.variables, **files, **expand_values(step.get("env", {}), context)}
        shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
        process = subprocess.run(shell, cwd=self.workspace, env=variables, stdout=sys.stderr)
        self.failed |= process.returncode != 0
        self.variables.update(read_key_values(files["GITHUB_ENV"]))
        self.variables.pop("CPATCH_CCACHE_GB", None)  # Other tests share this ccache.
        for directory in files["GITHUB_PATH"].read_text().splitlines():
            self.variables["PATH"] = f"{directory}:{self.variables['PATH']}"
        return read_key_values(files["GITHUB_OUTPUT"])

    def run_action(self, action, inputs):
        if action == "actions/checkout":
            shutil.copytree(checkout, self.workspace, dirs_exist_ok=True)
        elif action == "actions/cache":
            is_tool = inputs["path"].endswith("cpatch-tool")
            link = self.temp / ("cpatch-tool/bin/cpatch" if is_tool else "cpatch/store")
            link.parent.mkdir(parents=True)
            link.symlink_to(cpatch if is_tool else store)
        elif action == "actions/upload-artifact":
            if inputs["name"] not in dropped_artifacts:
                shutil.copytree(self.workspace / inputs["path"], artifacts / inputs["name"])
        elif action == "actions/download-artifact":
            for name in fnmatch.filter(os.listdir(artifacts), inputs["pattern"]):
                shutil.copytree(
                    artifacts / name, self.workspace / inputs["path"], dirs_exist_ok=True
                )
        else:
            composite = yaml.safe_load((repository / action / "action.yml").read_text())
            defaults = {
                name: definition["default"] for name, definition in composite["inputs"].items()
            }
            assert inputs.keys() <= defaults.keys()
            self.variables["GITHUB_ACTION_PATH"] = str(repository / action)
            self.run_steps(composite["runs"]["steps"], {"inputs": {**defaults, **inputs}})


workflow_definition = yaml.safe_load(workflow.read_text())
needs = {}
for name, description in workflow_definition["jobs"].items():
    matrix = description.get("strategy", {}).get("matrix")
    for cell in (
        evaluate_expression(matrix.strip("${} "), {"needs": needs})["include"] if matrix else [{}]
    ):
        context = {"needs": needs, "matrix": cell}
        title = expand_expressions(description.get("name", name), context)
        job = Job(title, expand_values(workflow_definition.get("env", {}), context))
        context = job.run_steps(description["steps"], context)
        needs[name] = {"outputs": expand_values(description.get("outputs", {}), context)}
        print(title, "failed" if job.failed else "passed")
