unit_support = static_library('unit_support', 'fake_driver.c', 'ranks.c', 'support.c',
                              dependencies: [engine, cmocka])
settings_page = '-DSETTINGS_PAGE="@0@"'.format(meson.project_source_root() / 'docs/settings.md')

foreach name : ['acceptor', 'base', 'config', 'log', 'id', 'bootstrap', 'bootstrap_faults',
                'bootstrap_cuts', 'bootstrap_node', 'bootstrap_wire', 'bootstrap_tree', 'comm_id',
                'init', 'fd_exchange', 'gpu_limits', 'launch_log', 'pacing', 'pool', 'delivery',
                'sm_budget', 'gate', 'derived_settings', 'p2p_deps', 'topo_file', 'nvml']
  program = executable('test_' + name, 'test_@0@.c'.format(name), c_args: settings_page,
                       link_with: unit_support, dependencies: [engine, cmocka])
  test(name, program, suite: name == 'bootstrap_tree' ? ['unit', 'large'] : 'unit', timeout: 120)
endforeach

unit_jobs = static_library('unit_jobs', 'jobs.c', dependencies: [engine, cmocka])
foreach name : ['causes', 'call_order', 'findings', 'stragglers', 'slow_links', 'survey', 'route',
                'status_commands']
  program = executable('test_' + name, 'test_@0@.c'.format(name),
                       link_with: [unit_jobs, unit_support], dependencies: [engine, cmocka])
  test(name, program, suite: 'unit')
endforeach

test('backlog', executable('test_backlog', 'test_backlog.c', link_args: '-Wl,--wrap=malloc',
                           dependencies: [engine, cmocka]), suite: 'unit')

test('topology', executable('test_topology', 'test_topology.c', link_with: unit_support,
                            dependencies: [engine, cmocka, rig_machines]), suite: 'unit')
