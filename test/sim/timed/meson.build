timed_library = static_library('timed', 'clock.c', 'cluster.c', 'fabric.c', 'host_links.c',
                               'measure.c', 'run.c', '../../../tools/src/parse.c',
                               dependencies: [simulator, rig_machines], override_options: optimised)
timed = declare_dependency(link_with: timed_library, include_directories: '../../../tools/src',
                           dependencies: [simulator, rig_machines,
                                          cc.find_library('m', required: false)])

executable('figures', 'figures.c', dependencies: timed)

test_figures = executable('test_figures', 'test_figures.c', dependencies: timed)
test('sim_figures', test_figures, suite: 'sim', timeout: 600)
# The largest take minutes, so they start first. Huge pages save a sixth of that.
foreach hosts : [2, 16, 128]
  foreach adapters : [8, 1]
    test('sim_figures_@0@x8_on_@1@'.format(hosts, adapters), test_figures,
         args: [hosts.to_string(), adapters.to_string()], suite: 'sim', timeout: 1800,
         priority: hosts, env: {'GLIBC_TUNABLES': 'glibc.malloc.hugetlb=1'})
  endforeach
endforeach

test('sim_machine_figures',
     executable('test_machine_figures', 'test_machine_figures.c', dependencies: timed),
     suite: 'sim', timeout: 600)

simgrid = dependency('simgrid', required: false)
if simgrid.found()
  test('sim_simgrid', executable('test_simgrid', 'test_simgrid.c', dependencies: [timed, simgrid]),
       suite: 'sim', timeout: 300)
else
  test('sim_simgrid', find_program('bash'), suite: 'sim',
       args: ['-c', 'source "$1" && skip "SimGrid is not installed; tools/check installs it"',
              'sim_simgrid', files('../../skip.sh')])
endif
