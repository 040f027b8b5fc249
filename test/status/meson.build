status_rank = executable('rank', 'rank.c', link_with: libnccl,
                         dependencies: [nvidia_headers, system_deps])
in_namespace = find_program('../tools/links.sh')
python = [find_program('python3').full_path(), '-B']

test('culprits', in_namespace,
     args: [python, files('culprits.py'), meson.project_build_root(), '--runs', '4', '--jobs', '4',
            '--most-ranks', '18'],
     depends: status_rank, suite: 'namespaces', timeout: 600)
test('status', in_namespace, args: [python, files('test_status.py'), meson.project_build_root()],
     depends: [status_rank, weft_tool], suite: 'namespaces', timeout: 600)
