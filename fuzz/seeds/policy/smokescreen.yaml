version: v1
services:
  - &first
    name: one
    action: enforce
    allowed_domains: ["*.example.com", 192.0.2.1]
  - <<: *first
    name: two
    action: report
default: {action: open}
global_allow_list: [status.example.net]
global_deny_list:
  - ads.example.com
