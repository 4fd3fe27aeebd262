"""Give the objects in a file of poses (.csv) or detections (.json) the ids that they have in the dataset.

python restore_ids.py RESULTS NEW_FILE
"""

# `bopkit export` copies this file. It runs under the trainer's Python, where there is no bopkit.

import json
import sys
from pathlib import Path


def restored(path: Path) -> str:
    own_ids = json.loads(Path(__file__).with_name("obj_ids.json").read_bytes())
    if path.suffix.lower() == ".json":
        entries = json.loads(path.read_bytes())
        return json.dumps([{**entry, "category_id": own_ids[str(entry["category_id"])]} for entry in entries])
    rows = [line.split(",") for line in path.read_text("utf-8-sig").splitlines() if line]
    for row in rows:
        row[2] = row[2] if row[2] == "obj_id" else str(own_ids[row[2]])
    return "".join(",".join(row) + "\n" for row in rows)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        text = restored(Path(sys.argv[1]))
        with open(sys.argv[2], "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        sys.exit(str(error))
    except (LookupError, TypeError, ValueError) as error:
        sys.exit(f"{sys.argv[1]} is not a file of results on this export ({error!r}). Give it as the method wrote it.")


if __name__ == "__main__":
    main()
