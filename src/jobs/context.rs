//! The store, the object database and the project's settings, which every job needs.

use anyhow::Result;

use crate::config::project::Project;
use crate::source::objects::Objects;
use crate::store::Store;

pub struct Context {
    pub store: Store,
    pub objects: Objects,
    pub project: Project,
}

impl Context {
    pub fn open() -> Result<Self> {
        let project = Project::find()?;
        let store = Store::open()?;
        let objects = Objects::open(&store.get_cache_path("objects"))?;
        Ok(Self { store, objects, project })
    }
}
