# Prints the demo's detections beside the ground truth.
#
# Reads three files: the class names, truth.json, and the table that `weft run --all` printed.
# The variable `pictures` names the files of the batch, in order.

function larger(a, b) { return a > b ? a : b }
function smaller(a, b) { return a < b ? a : b }
function area(x1, y1, x2, y2) { return larger(0, x2 - x1) * larger(0, y2 - y1) }

# A record is "x1 y1 x2 y2 class [score]". This is the boxes' intersection over their union.
function overlap(first, second,    a, b, both) {
    split(first, a)
    split(second, b)
    both = area(larger(a[1], b[1]), larger(a[2], b[2]), smaller(a[3], b[3]), smaller(a[4], b[4]))
    return both / (area(a[1], a[2], a[3], a[4]) + area(b[1], b[2], b[3], b[4]) - both)
}

function field(record, position,    fields) {
    split(record, fields)
    return fields[position]
}

function describe(record,    r) {
    if (split(record, r) == 0)
        return "-"
    return sprintf("%-10s %3.0f %3.0f %3.0f %3.0f", class[r[5]], r[1], r[2], r[3], r[4])
}

function print_row(detection, object, verdict,    score, row) {
    score = detection == "" ? "" : sprintf("%.2f", field(detection, 6))
    row = sprintf("  %-26s %5s    %-26s  %s", describe(detection), score, describe(object), verdict)
    sub(/ +$/, "", row)
    print row
}

# The unclaimed object that the detection covers best, by at least a half; else 0.
function best_object(name, detection,    i, best, most, share) {
    most = 0.5
    for (i = 1; i <= object_count[name]; i++) {
        share = overlap(detection, objects[name, i])
        if (!((name, i) in claimed) && share >= most) {
            best = i
            most = share
        }
    }
    return best + 0
}

function report_detection(name, detection,    i) {
    i = best_object(name, detection)
    if (i == 0) {
        false_alarms++
        print_row(detection, "", "false alarm")
        return
    }
    claimed[name, i] = 1
    located++
    if (field(detection, 5) == field(objects[name, i], 5)) {
        named++
        print_row(detection, objects[name, i], "")
    } else {
        print_row(detection, objects[name, i], "wrong class")
    }
}

function report_picture(name,    i) {
    printf "\n%s: %d found, %d there\n", name, detection_count[name], object_count[name]
    if (detection_count[name] + object_count[name] > 0)
        printf "  %-10s  x1  y1  x2  y2 score    %-10s  x1  y1  x2  y2\n", "found", "truth"
    for (i = 1; i <= detection_count[name]; i++)
        report_detection(name, detections[name, i])
    for (i = 1; i <= object_count[name]; i++)
        if (!((name, i) in claimed))
            print_row("", objects[name, i], "missed")
    total += object_count[name]
}

BEGIN { picture_count = split(pictures, picture) }

FILENAME == ARGV[1] { class[FNR - 1] = $0 }

FILENAME == ARGV[2] && split($0, quoted, "\"") == 3 {
    gsub(/[^0-9]+/, " ", quoted[3])
    count = split(quoted[3], n)
    for (i = 1; i < count; i += 5)
        objects[quoted[2], ++object_count[quoted[2]]] = n[i] " " n[i + 1] " " n[i + 2] " " n[i + 3] " " n[i + 4]
}

FILENAME == ARGV[3] && $1 ~ /^\[/ {
    name = picture[$2 + 1]
    detections[name, ++detection_count[name]] = $3 " " $4 " " $5 " " $6 " " $7 " " $8
}

END {
    for (p = 1; p <= picture_count; p++)
        report_picture(picture[p])
    printf "\nLocated %d of %d objects and named %d of them correctly; false alarms: %d.\n",
        located, total, named, false_alarms
    exit (located == 0)
}
