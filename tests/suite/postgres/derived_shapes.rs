//! A shape that is derived from a Rust type changes with the type's fields, and with nothing else.

use std::collections::BTreeMap;

use rowfold::journal::PostgresJournal;
use rowfold::{App, Engine, Number, Shapes};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::support::assert_has;
use crate::support::cluster::Cluster;

macro_rules! types {
    ($($item:item)+) => { $(#[derive(Deserialize, JsonSchema)] #[allow(dead_code, reason = "only their shapes are used")] $item)+ };
}

types! {
    enum First { Paid { amount: Number, by: Payer }, Closed }
    struct Payer { name: String, through: Option<Box<Payer>> }

    /// It has another name, another order, another variant and a description.
    enum Same { Opened(u8), Paid { by: Person, amount: Number } }
    struct Person { through: Option<Box<Person>>, name: String }
    struct Plain { amount: Number, by: Payer }

    enum Retyped { Paid { amount: String, by: Payer } }
    enum Optional { Paid { amount: Option<Number>, by: Payer } }
    enum Deeper { Paid { amount: Number, by: Renamed } }
    struct Renamed { #[serde(rename = "title")] name: String, through: Option<Box<Renamed>> }

    struct With<T> { field: T }
    enum Currency { Eur, Usd }
    enum Commented { Usd, /** The euro. */ Eur }
    enum More { Eur, Usd, Yen }
    #[serde(tag = "kind")] enum Method { Card(Payer), Cash }
    #[serde(tag = "kind")] enum Retagged { Plastic(Payer), Cash }
}

async fn open<T: JsonSchema + DeserializeOwned>(cluster: &Cluster) -> rowfold::Result<()> {
    let app = App::new().shapes(Shapes::new().event_of::<T>("Paid", 1));
    PostgresJournal::open(cluster.postgres(), &app).await.map(drop)
}

#[tokio::test]
async fn drift_is_noticed_with_no_text_typed_by_hand() {
    let cluster = Cluster::start();
    for same in [open::<First>(&cluster).await, open::<Same>(&cluster).await, open::<Plain>(&cluster).await] {
        same.unwrap();
    }
    for drifted in
        [open::<Retyped>(&cluster).await, open::<Optional>(&cluster).await, open::<Deeper>(&cluster).await]
    {
        assert_has(drifted.unwrap_err(), "the shape of `Paid` has drifted");
    }
    let misnamed = App::new().shapes(Shapes::new().event_of::<First>("Payed", 1));
    let builder = Engine::builder(misnamed, std::sync::Arc::new(rowfold::store::MemoryStore::new()));
    assert_has(builder.start().await.unwrap_err(), "`First` has no variant `Payed`");
}

async fn drifts<Old: JsonSchema + DeserializeOwned, New: JsonSchema + DeserializeOwned>() -> bool {
    let cluster = Cluster::start();
    open::<With<Old>>(&cluster).await.unwrap();
    open::<With<New>>(&cluster).await.is_err()
}

#[tokio::test]
async fn variants_tags_and_the_values_of_maps_count_and_comments_do_not() {
    assert!(!drifts::<Currency, Commented>().await);
    assert!(drifts::<Currency, More>().await);
    assert!(drifts::<Method, Retagged>().await);
    assert!(drifts::<BTreeMap<u32, String>, BTreeMap<u32, Number>>().await);
}
