module plugin.local/workflow-succeeded

go 1.24

require kreflex.dev/kreflex v0.0.0

replace kreflex.dev/kreflex => ../../sdk/go
