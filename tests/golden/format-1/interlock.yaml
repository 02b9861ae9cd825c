journal: journal.db
tools: [{python: tools.py}]
principals: {clerk: {}, lead: {roles: [finance, operator]}}
policy: [{name: all, allow: ["*"]}]
