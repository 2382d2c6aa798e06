/* Lines for people about a plan: what weft decided on its own and the user may want to know. */
#ifndef WEFT_API_NOTES_H
#define WEFT_API_NOTES_H

#include "api/devices.h"
#include "api/pipeline.h"

/* Adds a line, given without its end. Control characters are escaped, so names from a model are
 * safe to pass. False if memory runs out. */
bool compiled_note(Compiled *compiled, const char *format, ...) PRINTF_LIKE(2);

/* Appends what the devices lack, such as a library. */
void write_device_notes(const DeviceList *devices, Text *text);

/* Appends the plan's lines, then one for each device that idles. */
void write_notes(const Compiled *compiled, const DeviceList *devices, Text *text);

/* Tells the log of a new session's devices and of what they lack. */
void log_devices(const Listener *listener, const DeviceList *devices);

/* Tells the log of a new plan and of its notes. */
void log_plan(const Compiler *compiler, const Compiled *compiled, double build_ms,
              const DeviceList *devices);

#endif
