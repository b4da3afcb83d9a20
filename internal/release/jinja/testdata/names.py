"""Prints the kind and the name of each filter and test that ansible-core has."""
import jinja2.defaults
from ansible.plugins.loader import filter_loader, test_loader

for kind, loader, own in ("filter", filter_loader, jinja2.defaults.DEFAULT_FILTERS), ("test", test_loader, jinja2.defaults.DEFAULT_TESTS):
    for name in list(own) + [plugin.ansible_name for plugin in loader.all()]:
        print(kind, name)
