# These take minutes without optimisation.
optimised = get_option('b_sanitize') == 'none' ? ['optimization=2'] : []

simulator_library = static_library('simulator', planner_sources, '../../src/base/datatypes.c',
                                   '../../src/comm/group/p2p_ops.c',
                                   '../../src/transport/proxy/send_backlog.c', '../../src/transport/proxy/p2p_slot_pool.c',
                                   'audit.c', 'costs.c', 'deadlock.c',
                                   'executors.c', 'multihost.c', 'inbox.c', 'lane.c', 'model.c',
                                   'oracle.c', 'program.c', 'proxy.c', 'ranges.c', 'scenario.c',
                                   'schedule.c', 'support.c', 'teams.c', 'p2p_deps.c', 'tree.c',
                                   'trial.c', 'zcopy.c', 'p2p_zcopy.c', 'verdict.c',
                                   include_directories: engine_includes,
                                   dependencies: [cmocka, nvidia_headers],
                                   override_options: optimised)
simulator = declare_dependency(link_with: simulator_library, include_directories: engine_includes,
                               dependencies: cmocka)

foreach name : ['layouts', 'faults', 'collectives', 'programs', 'hosts', 'costs', 'zcopy',
                'choices', 'switches', 'parallel_groups', 'marks', 'in_place', 'machines',
                'p2p_zcopy']
  test('sim_' + name,
       executable('test_' + name, 'test_' + name + '.c', dependencies: [simulator, nvidia_headers]),
       suite: 'sim', timeout: 600)
endforeach

test('sim_copy_engines',
     executable('test_copy_engines', 'test_copy_engines.c', override_options: optimised,
                dependencies: [simulator, nvidia_headers, reference]),
     suite: 'sim', timeout: 120)

subdir('timed')
