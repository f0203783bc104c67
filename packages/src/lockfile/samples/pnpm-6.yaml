lockfileVersion: '6.0'

settings:
  autoInstallPeers: true
  excludeLinksFromLockfile: false

importers:

  .:
    dependencies:
      alias:
        specifier: npm:@types/ms@0.7.34
        version: /@types/ms@0.7.34
      isarray:
        specifier: https://npm.example.com/isarray/-/isarray-2.0.5.tgz
        version: 2.0.5
      local:
        specifier: file:./local
        version: file:local
      ms:
        specifier: 2.1.3
        version: 2.1.3
      react:
        specifier: 19.0.0
        version: 19.0.0
      use-sync-external-store:
        specifier: 1.4.0
        version: 1.4.0(react@19.0.0)

  ws/member:
    dependencies:
      ms:
        specifier: 2.0.0
        version: 2.0.0

packages:

  /@types/ms@0.7.34:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /isarray@2.0.5:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /ms@2.0.0:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /ms@2.1.3:
    resolution: {integrity: sha512-AAAA}
    dev: false

  /react@19.0.0:
    resolution: {integrity: sha512-AAAA}
    engines: {node: '>=0.10.0'}
    dev: false

  /use-sync-external-store@1.4.0(react@19.0.0):
    resolution: {integrity: sha512-AAAA}
    peerDependencies:
      react: ^16.8.0 || ^17.0.0 || ^18.0.0 || ^19.0.0
    dependencies:
      react: 19.0.0
    dev: false

  file:local:
    resolution: {directory: local, type: directory}
    name: local
    dev: false
