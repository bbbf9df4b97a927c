//! The plugin instances that are kept for later calls, within a bound on their memory together.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::code::PluginInstance;

const MAX_PER_PLUGIN: usize = 4;
/// An estimate of what an instance takes beside its linear memory.
const OVERHEAD_BYTES: usize = 64 << 10;

pub struct IdleInstances {
    max_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the plugin's id.
    pools: HashMap<u64, Pool>,
    bytes: usize,
    /// Counts up, to order the uses of pools.
    uses: u64,
}

#[derive(Default)]
struct Pool {
    instances: Vec<PluginInstance>,
    last_use: u64,
}

fn size_of(instance: &PluginInstance) -> usize {
    instance.memory_bytes() + OVERHEAD_BYTES
}

impl IdleInstances {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: Mutex::default() }
    }

    pub fn take(&self, plugin: u64) -> Option<PluginInstance> {
        let mut state = self.state.lock();
        let instance = state.pools.get_mut(&plugin)?.instances.pop()?;
        state.bytes -= size_of(&instance);
        Some(instance)
    }

    /// Makes room by dropping the instances of the plugins that were used longest ago.
    pub fn keep(&self, plugin: u64, instance: PluginInstance) {
        let State { pools, bytes, uses } = &mut *self.state.lock();
        let pool = pools.entry(plugin).or_default();
        if pool.instances.len() >= MAX_PER_PLUGIN || size_of(&instance) > self.max_bytes {
            return;
        }
        *uses += 1;
        *bytes += size_of(&instance);
        pool.last_use = *uses;
        pool.instances.push(instance);
        while *bytes > self.max_bytes
            && let Some(oldest) =
                pools.values_mut().filter(|pool| !pool.instances.is_empty()).min_by_key(|pool| pool.last_use)
        {
            *bytes -= size_of(&oldest.instances.remove(0));
        }
    }

    pub fn discard(&self, plugin: u64) {
        let mut state = self.state.lock();
        let instances = state.pools.remove(&plugin).unwrap_or_default().instances;
        state.bytes -= instances.iter().map(size_of).sum::<usize>();
    }
}
