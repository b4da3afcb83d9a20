served in {{TOWN}}
