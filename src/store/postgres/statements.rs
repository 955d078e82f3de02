//! The SQL statements on the table `mcphub_records`.

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};

use crate::store::engine::{Changes, KeyRange, RawRecord, ScanOrder, TableRange};

type Parameter = (Box<dyn ToSql + Send + Sync>, Type);

pub struct Statement {
    sql: String,
    parameters: Vec<Parameter>,
}

impl Statement {
    pub fn from_sql(sql: &str) -> Self {
        Self { sql: sql.into(), parameters: Vec::new() }
    }

    pub fn select_range(table: &str, keys: &KeyRange, order: ScanOrder, limit: usize) -> Self {
        let direction = if order == ScanOrder::Forward { "ASC" } else { "DESC" };
        Self::build_range_statement(
            "SELECT key, value",
            table,
            keys,
            &format!("ORDER BY key {direction} LIMIT {limit}"),
        )
    }

    pub fn delete_range(range: &TableRange) -> Self {
        Self::build_range_statement("DELETE", range.table, &range.keys, "")
    }

    pub fn apply_changes(table: &str, changes: Changes) -> Self {
        let (keys, values): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let sql = "WITH changes AS (SELECT * FROM unnest($2, $3) AS change (key, value)),
                   removed AS (DELETE FROM mcphub_records WHERE tree = $1 AND key IN (SELECT key FROM changes WHERE value IS NULL))
                   INSERT INTO mcphub_records SELECT $1, key, value FROM changes WHERE value IS NOT NULL
                   ON CONFLICT (tree, key) DO UPDATE SET value = excluded.value";
        let parameters: Vec<Parameter> = vec![
            (Box::new(table.to_owned()), Type::TEXT),
            (Box::new(keys), Type::BYTEA_ARRAY),
            (Box::new(values), Type::BYTEA_ARRAY),
        ];
        Self { sql: sql.into(), parameters }
    }

    /// Of two records with the same key, the first is kept.
    pub fn insert_records(records: Vec<RawRecord>) -> Self {
        let (tables, keys, values): (Vec<_>, Vec<_>, Vec<_>) =
            records.into_iter().map(|record| (record.table, record.key, record.value)).collect();
        let parameters: Vec<Parameter> = vec![
            (Box::new(tables), Type::TEXT_ARRAY),
            (Box::new(keys), Type::BYTEA_ARRAY),
            (Box::new(values), Type::BYTEA_ARRAY),
        ];
        let sql = "INSERT INTO mcphub_records SELECT * FROM unnest($1, $2, $3) ON CONFLICT DO NOTHING";
        Self { sql: sql.into(), parameters }
    }

    async fn execute_query(&self, client: &Client) -> Result<Vec<Row>, Error> {
        let parameters: Vec<_> =
            self.parameters.iter().map(|(value, sql_type)| (&**value as _, sql_type.clone())).collect();
        client.query_typed(&self.sql, &parameters).await
    }

    /// `prefix` and `suffix` go before and after the condition.
    fn build_range_statement(prefix: &str, table: &str, keys: &KeyRange, suffix: &str) -> Self {
        let end_condition = if keys.end.is_empty() { "$3 = ''" } else { "key < $3" };
        let parameters: Vec<Parameter> = vec![
            (Box::new(table.to_owned()), Type::TEXT),
            (Box::new(keys.start.clone()), Type::BYTEA),
            (Box::new(keys.end.clone()), Type::BYTEA),
        ];
        let sql = format!(
            "{prefix} FROM mcphub_records WHERE tree = $1 AND key >= $2 AND {end_condition} {suffix}"
        );
        Self { sql, parameters }
    }
}

/// Runs `statements` in order until the first error, and returns the rows of the last one.
pub async fn execute_statements(client: &Client, statements: Vec<Statement>) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    for statement in statements {
        rows = statement.execute_query(client).await?;
    }
    Ok(rows)
}
