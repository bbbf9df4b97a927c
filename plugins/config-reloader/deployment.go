package main

import (
	"slices"

	"kreflex.dev/kreflex"
)

type deployment struct {
	kreflex.Resource
	Spec struct {
		Template struct{ Spec podSpec }
	}
}

type podSpec struct {
	Containers, InitContainers []container
	Volumes                    []struct {
		ConfigMap reference
		Projected struct {
			Sources []struct{ ConfigMap reference }
		}
	}
}

type container struct {
	EnvFrom []struct{ ConfigMapRef reference }
	Env     []struct {
		ValueFrom struct{ ConfigMapKeyRef reference }
	}
}

type reference struct{ Name string }

// configMaps returns the names of the ConfigMaps that the Pods mount or take variables from, in order.
func (p podSpec) configMaps() []string {
	var names []string
	for _, volume := range p.Volumes {
		names = append(names, volume.ConfigMap.Name)
		for _, source := range volume.Projected.Sources {
			names = append(names, source.ConfigMap.Name)
		}
	}
	for _, container := range slices.Concat(p.Containers, p.InitContainers) {
		for _, source := range container.EnvFrom {
			names = append(names, source.ConfigMapRef.Name)
		}
		for _, variable := range container.Env {
			names = append(names, variable.ValueFrom.ConfigMapKeyRef.Name)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	slices.Sort(names)
	return slices.Compact(names)
}
