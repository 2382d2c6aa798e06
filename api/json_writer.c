#include "api/json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_c1_control(const unsigned char *bytes) {
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0;
}

/* The length of what needs no escape. */
static int plain_length(const char *string) {
    int length = 0;
    while (string[length] != '"' && string[length] != '\\' && printable_length(string + length))
        length += printable_length(string + length);
    return length;
}

static void quote(Text *text, const char *string) {
    text_append(text, "\"");
    while (*string) {
        const unsigned char *bytes = (const unsigned char *)string;
        int length = plain_length(string);
        if (length > 0)
            text_format(text, "%.*s", length, string);
        else if (*string == '"' || *string == '\\')
            text_format(text, "\\%c", *string);
        else if (is_c1_control(bytes))
            text_format(text, "\\u%04x", (unsigned char)*++string);
        else
            text_format(text, *bytes < 0x80 ? "\\u%04x" : "\\\\x%02x", *bytes);
        string += length > 0 ? length : 1;
    }
    text_append(text, "\"");
}

static void begin_value(Json *json, const char *key) {
    text_append(json->text, json->needs_comma ? "," : "");
    json->needs_comma = true;
    if (key) {
        quote(json->text, key);
        text_append(json->text, ":");
    }
}

static void put_word(Json *json, const char *key, const char *word) {
    begin_value(json, key);
    text_append(json->text, word);
}

static void put_bracket(Json *json, const char *bracket, bool closes) {
    text_append(json->text, bracket);
    json->needs_comma = closes;
}

void json_begin_object(Json *json, const char *key) {
    begin_value(json, key);
    put_bracket(json, "{", false);
}

void json_end_object(Json *json) {
    put_bracket(json, "}", true);
}

void json_begin_array(Json *json, const char *key) {
    begin_value(json, key);
    put_bracket(json, "[", false);
}

void json_end_array(Json *json) {
    put_bracket(json, "]", true);
}

void json_put_string(Json *json, const char *key, const char *string) {
    put_word(json, key, string ? "" : "null");
    if (string)
        quote(json->text, string);
}

void json_put_null(Json *json, const char *key) {
    put_word(json, key, "null");
}

void json_put_bool(Json *json, const char *key, bool value) {
    put_word(json, key, value ? "true" : "false");
}

void json_put_integer(Json *json, const char *key, int64_t value) {
    begin_value(json, key);
    text_format(json->text, "%" PRId64, value);
}

static void put_real(Json *json, const char *key, double value, bool is_float) {
    if (!isfinite(value)) {
        json_put_string(json, key, isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
        return;
    }
    char digits[40];
    for (int precision = 6; precision <= 17; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        double back = strtod(digits, NULL);
        if (is_float ? (float)back == (float)value : back == value)
            break;
    }
    /* What is not one of these characters is the locale's decimal point. */
    static const char plain[] = "0123456789+-e";
    int whole = (int)strspn(digits, plain);
    const char *rest = digits + whole + strcspn(digits + whole, plain);
    begin_value(json, key);
    text_format(json->text, "%.*s%s%s", whole, digits, *rest ? "." : "", rest);
}

void json_put_double(Json *json, const char *key, double value) {
    put_real(json, key, value, false);
}

void json_put_float(Json *json, const char *key, float value) {
    put_real(json, key, value, true);
}

void json_put_count(Json *json, const char *key, double value) {
    if (fabs(value) < (double)INT64_MAX)
        json_put_integer(json, key, llround(value));
    else
        json_put_double(json, key, value);
}

void json_put_flag(Json *json, const char *key, bool value) {
    if (value)
        json_put_bool(json, key, true);
}

void json_put_any_string(Json *json, const char *key, const char *string) {
    if (string && *string)
        json_put_string(json, key, string);
}
