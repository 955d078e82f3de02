//! Reads a sled database of store format 1 (mcphub 0.1.0), which has one tree for each table. The engine copies its
//! records into a database of the current format, and then replaces the files atomically.

use std::path::Path;

use crate::store::engine::RawRecord;
use crate::store::error::Result;
use crate::store::sled::commit_counter::CommitCounterFile;
use crate::store::sled::layout::COUNTERS_KEY;
use crate::store::sled::sled_io::convert_error;

/// In the default tree: the count that the file `witness` repeats.
const FLUSH_COUNT_KEY: &str = "flushes";

/// Version 0.1.0 also creates its trees in a converted database, if the file that makes it refuse one is deleted. The
/// converted records then still count.
pub fn is_format_1(database: &sled::Db) -> bool {
    database.tree_names().len() > 1 && matches!(database.contains_key(COUNTERS_KEY), Ok(false))
}

/// Fails if the database in `directory` has lost committed writes.
pub fn read_records(
    database: &sled::Db,
    directory: &Path,
) -> Result<impl Iterator<Item = Result<RawRecord>>> {
    let convert = move |error| convert_error(directory, error);
    let flush_count_bytes = database.get(FLUSH_COUNT_KEY).map_err(convert)?;
    let flush_count =
        flush_count_bytes.and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u64::from_be_bytes);
    CommitCounterFile::open_file(directory, flush_count)?;

    let table_names = database.tree_names().into_iter().filter(|name| *name != database.name());
    let trees: Vec<_> =
        table_names.map(|name| database.open_tree(name)).collect::<sled::Result<_>>().map_err(convert)?;
    Ok(trees.into_iter().flat_map(move |tree| {
        let table = String::from_utf8_lossy(&tree.name()).into_owned();
        tree.iter().map(move |entry| {
            let (key, value) = entry.map_err(convert)?;
            Ok(RawRecord { table: table.clone(), key: key.to_vec(), value: value.to_vec() })
        })
    }))
}
