test('bench_options', executable('test_options', 'test_options.c', dependencies: [tool_dep, cmocka]),
     suite: 'tools', timeout: 30)
test('bench_data', executable('test_data', 'test_data.c', dependencies: [tool_dep, reference, cmocka]),
     suite: 'tools', timeout: 120)
