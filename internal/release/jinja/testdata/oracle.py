"""Renders templates as Ansible's template action does, many in one process.

Standard input is a JSON object: dir, which holds the files that templates
include; vars, a YAML document; and templates, a list of sources. Standard output
is a JSON list with the bytes (in base64) or the error of each template.
"""
import base64
import json
import os
import resource
import sys
import warnings

from ansible.parsing.dataloader import DataLoader
from ansible.plugins import loader as plugins  # noqa: F401 (finds the ansible.builtin collection)
from ansible.template import AnsibleEnvironment, Templar

job = json.load(sys.stdin)
# A random template must not take the machine with it.
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
seconds = 60 + len(job["templates"]) // 100
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
warnings.simplefilter("ignore")
loader = DataLoader()
loader.set_basedir(job["dir"])
variables = dict(loader.load(job["vars"]) or {})
variables["ansible_managed"] = "Ansible managed"
variables["ansible_search_path"] = [job["dir"]]
variables["omit"] = "__omit_place_holder__" + os.urandom(20).hex()
variables["vars"] = variables.copy()

base = Templar(loader, variables=variables)
results = []
for source in job["templates"]:
    templar = base.copy_with_new_env(
        environment_class=AnsibleEnvironment,
        searchpath=[os.path.join(job["dir"], "templates"), job["dir"]],
        newline_sequence="\n",
        trim_blocks=True,
        lstrip_blocks=False,
        available_variables=variables,
    )
    templar.environment.cache.clear()  # each task imports its templates anew
    try:
        text = templar.do_template(source, preserve_trailing_newlines=True, escape_backslashes=False)
        if text is source and "{{" in source:
            raise ValueError("Ansible hid an error, and gave back the template")
        results.append({"out": base64.b64encode(str.encode(text, "utf-8", "surrogateescape")).decode()})
    except Exception as e:
        results.append({"error": "%s: %s" % (type(e).__name__, str(e)[:200])})
json.dump(results, sys.stdout)
