# test/fuzz/run builds these with libFuzzer. Other builds give each a few random inputs.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzz_support = static_library('fuzz_support', 'fuzz.c', fuzzing ? [] : 'blind.c',
                              dependencies: engine)
fuzz_link_args = ['-Wl,--wrap=weft_tcp_connect', '-Wl,--wrap=getaddrinfo']
if fuzzing
  fuzz_link_args += ['-fsanitize=fuzzer', '-static-libstdc++', '-static-libgcc']
endif

fuzzers = []
foreach name : ['cards', 'control', 'framer', 'id', 'join', 'monitor', 'node', 'settings',
                'survey', 'topo_file']
  fuzzer = executable('fuzz_' + name, name + '.c',
                      objects: libnccl.extract_objects('coll_config.c'),
                      link_whole: fuzz_support, link_args: fuzz_link_args, dependencies: engine)
  fuzzers += fuzzer
  if not fuzzing
    test('fuzz_' + name, fuzzer, suite: 'unit')
  endif
endforeach
alias_target('fuzzers', fuzzers)
