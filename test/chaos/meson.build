chaos_deps = [api_deps, declare_dependency(include_directories: '../api'),
              cc.find_library('rt', required: false)]

chaos = executable('chaos', 'holdings.c', 'main.c', 'play.c', 'plot.c', 'run.c', 'script.c',
                   link_with: [api_harness, libnccl], dependencies: chaos_deps)

test('chaos', chaos, args: ['--runs', '22', '--jobs', '11', 'host-shm', 'host-tcp'], suite: 'host',
     timeout: 300)
