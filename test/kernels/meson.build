test_host_reduce = executable('test_host_reduce', 'test_host_reduce.c', 'reduce_trial.c',
                            dependencies: [engine, reference, cmocka])

foreach isa : ['portable', 'AVX2', 'AVX-512']
  test('host_reduce_' + isa, test_host_reduce, args: isa, suite: 'kernels', timeout: 120)
endforeach

test('kernel_names',
     executable('test_kernel_names', 'test_kernel_names.c', dependencies: [engine, cmocka]),
     suite: 'kernels')

# With -Dkernels this build has no report on the main kernels, and the test skips.
foreach arch : gpu_archs
  test('spills_sm_' + arch, find_program('python3'),
       args: [files('spills.py'), 'sm_' + arch, get_option('kernels') == '' ? ptxas_reports : []],
       suite: 'kernels')
endforeach
