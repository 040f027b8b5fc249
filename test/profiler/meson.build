test('debug_subsys',
     executable('test_debug_subsys', 'test_debug_subsys.c', link_with: unit_support,
                dependencies: [engine, cmocka]),
     suite: 'unit')
