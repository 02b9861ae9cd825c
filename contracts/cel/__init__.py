"""CEL expressions and templates: parsing, evaluation, and exact operations on decimals and times.

JSON holds a decimal, a time or a duration as a string, which this package calls *typed text*. An operation goes *by
value* when it works on what such a string means, so that '9.50' < '10.00'.
"""
