"""What differs between samples, given their composition.

``design`` and ``linear`` hold what all responses share, and ``gee`` fits each response. ``abundance`` is the test of
proportions. ``differential``, the test of expression, runs through ``responses``, ``nuisance``, ``evidence`` and
``posterior``. ``expression`` estimates each type's expression in each sample.
"""
