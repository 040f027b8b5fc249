libm = cc.find_library('m', required: false)

# Optimised in every build type: it works out each element that the tests check.
reference = declare_dependency(
  link_with: static_library('reference', 'reference.c', override_options: ['optimization=2']),
  include_directories: '.',
  dependencies: libm)

test('reference', executable('test_reference', 'test_reference.c', dependencies: [reference, cmocka]),
     suite: 'unit', timeout: 30)
