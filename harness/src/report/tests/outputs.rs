//! The files of the output folder.

use super::*;

#[test]
fn results_read_back_as_the_record() {
    for record in [on_cpu(), on_gpus(), large(2), RunRecord::default()] {
        let site = Site::of(&record);
        assert_eq!(site.results(), record);
        let json: serde_json::Value = serde_json::from_str(&site.read("results.json")).unwrap();
        assert_eq!(json["schema"], RESULTS_SCHEMA);
        assert_eq!(json["causes"], serde_json::json!(blame::causes(&record.run.axes, &record.cells)));
        for cell in record.cells.iter().filter(|cell| cell.log.is_some()) {
            assert_eq!(site.read(cell.log.as_ref().unwrap()), log(cell));
        }
    }
}
