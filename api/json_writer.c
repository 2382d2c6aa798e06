#include "api/json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool continues(unsigned char byte) {
    return (byte & 0xc0) == 0x80;
}

/* Of a character that is not printable: its length, or 0 if it is not UTF-8. Past ASCII, such
 * characters begin with one of two bytes. */
static int read_control(const unsigned char *bytes, unsigned *code) {
    int length = bytes[0] < 0x80 ? 1 : bytes[0] == 0xc2 ? 2 : bytes[0] == 0xe2 ? 3 : 0;
    *code = length > 1 ? bytes[0] & 0x0fU : bytes[0];
    for (int i = 1; i < length; i++) {
        if (!continues(bytes[i]))
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    return length;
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
        unsigned code;
        if (length > 0)
            text_format(text, "%.*s", length, string);
        else if (*string == '"' || *string == '\\')
            text_format(text, "\\%c", *string);
        else if ((length = read_control(bytes, &code)) > 0)
            text_format(text, "\\u%04x", code);
        else
            text_format(text, "\\\\x%02x", *bytes);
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
