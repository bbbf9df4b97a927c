use crate::Value;
use crate::contract::*;

impl Create {
    pub fn new(object: Value) -> Self {
        Self { object, ..Self::default() }
    }

    /// Counts an object of the same name as success.
    #[must_use]
    pub fn skip_if_exists(mut self) -> Self {
        self.if_exists = IfExists::Skip;
        self
    }
}

impl Apply {
    pub fn new(object: Value) -> Self {
        Self { object, ..Self::default() }
    }

    /// Takes over fields that another manager owns.
    #[must_use]
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }
}

impl Patch {
    /// A JSON merge patch (RFC 7386).
    pub fn merge(target: Target, patch: Value) -> Self {
        Self { target, patch, ..Self::default() }
    }

    /// A JSON Patch (RFC 6902): an array of operations.
    pub fn json(target: Target, patch: Value) -> Self {
        Self { target, patch, type_: PatchType::Json, ..Self::default() }
    }

    /// A strategic merge patch, which only built-in kinds take.
    pub fn strategic(target: Target, patch: Value) -> Self {
        Self { target, patch, type_: PatchType::Strategic, ..Self::default() }
    }

    /// Patches a subresource, such as `status`.
    #[must_use]
    pub fn subresource(mut self, subresource: impl Into<String>) -> Self {
        self.subresource = Some(subresource.into());
        self
    }
}

impl Delete {
    pub fn new(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    /// What becomes of the object's dependents.
    #[must_use]
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.propagation = Some(propagation);
        self
    }
}

impl Evict {
    pub fn new(pods: impl IntoIterator<Item = Target>) -> Self {
        Self { targets: pods.into_iter().collect() }
    }
}

impl Own {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self { objects: objects.into_iter().collect(), ..Self::default() }
    }

    /// Names the set, so that one trigger can keep several.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>) -> Self {
        self.set = Some(name.into());
        self
    }

    /// Never recreates an object.
    #[must_use]
    pub fn once(mut self) -> Self {
        self.mode = OwnMode::Once;
        self
    }

    /// Also removes what others add outside `metadata` and `status`.
    #[must_use]
    pub fn exact(mut self) -> Self {
        self.mode = OwnMode::Exact;
        self
    }

    /// Takes over an existing object of the same name, unless a loaded rule owns it.
    #[must_use]
    pub fn adopt(mut self) -> Self {
        self.adopt = true;
        self
    }

    /// Puts each object in each of these namespaces. With none, the whole set is pruned.
    #[must_use]
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces = Some(names.into_iter().map(Into::into).collect());
        self
    }
}

impl KubeEvent {
    pub fn normal(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), type_: KubeEventType::Normal }
    }

    pub fn warning(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { type_: KubeEventType::Warning, ..Self::normal(reason, message) }
    }
}
