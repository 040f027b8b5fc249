test_host_fold = executable('test_host_fold', 'test_host_fold.c', 'trial.c',
                            dependencies: [engine, reference, cmocka])

foreach isa : ['portable', 'AVX2', 'AVX-512']
  test('host_fold_' + isa, test_host_fold, args: isa, suite: 'kernels', timeout: 120)
endforeach
