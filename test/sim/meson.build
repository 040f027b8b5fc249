simulator = static_library('simulator',
                           'audit.c', 'inbox.c', 'lane.c', 'model.c', 'oracle.c', 'program.c',
                           'ranges.c', 'scenario.c', 'schedule.c', 'support.c', 'trial.c',
                           'verdict.c',
                           dependencies: [engine, cmocka])

foreach name : ['layouts', 'faults', 'collectives', 'programs']
  test('sim_' + name,
       executable('test_' + name, 'test_' + name + '.c', link_with: simulator,
                  dependencies: [engine, cmocka]),
       suite: 'sim', timeout: 300)
endforeach
