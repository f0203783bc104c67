lockfileVersion: 5.4

importers:

  .:
    specifiers:
      alias: npm:@types/ms@0.7.34
      from-git: git+ssh://git@git.example.com/repo.git
      isarray: https://npm.example.com/isarray/-/isarray-2.0.5.tgz
      local: file:./local
      ms: 2.1.3
      react: 19.0.0
      use-sync-external-store: 1.4.0
    dependencies:
      alias: /@types/ms/0.7.34
      from-git: git.example.com/repo/b787b7f2
      isarray: 2.0.5
      local: file:local
      ms: 2.1.3
      react: 19.0.0
      use-sync-external-store: 1.4.0_react@19.0.0

  ws/member:
    specifiers:
      ms: 2.0.0
    dependencies:
      ms: 2.0.0

packages:

  /@types/ms/0.7.34:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /isarray/2.0.5:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /ms/2.0.0:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /ms/2.1.3:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /react/19.0.0:
    resolution: {integrity: sha512-AAAA}
    engines: {node: '>=0.10.0'}
    dev: false

  /use-sync-external-store/1.4.0_react@19.0.0:
    resolution: {integrity: sha512-AAAA}
    peerDependencies:
      react: ^16.8.0 || ^17.0.0 || ^18.0.0 || ^19.0.0
    dependencies:
      react: 19.0.0
    dev: false

  git.example.com/repo/b787b7f2:
    resolution: {commit: b787b7f2, repo: ssh://git@git.example.com/repo.git, type: git}
    dev: false

  file:local:
    resolution: {directory: local, type: directory}
    name: local
    version: 1.0.0
    dev: false
