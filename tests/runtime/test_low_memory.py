from support import PREFIX, hooktool, outcome, settings


def test_output_is_whole_at_every_memory_limit(project):
    settings(project, "true")
    hooktool("install", project, check=True)
    command = PREFIX + "head -c 30000000 /dev/zero; head -c 20000000 /dev/zero >&2; exit 2"
    cut = []
    for kilobytes in range(20_000, 50_000, 1500):
        limited = ("/bin/sh", "-c", f'ulimit -v {kilobytes}; exec "$@"', "sh", "/bin/sh")
        status, stdout, stderr = outcome(command, shell=limited, project=project)
        if (status, len(stdout), len(stderr)) != (2, 30_000_000, 20_000_000):
            cut.append((kilobytes, status, len(stdout), len(stderr)))
    assert cut == []
