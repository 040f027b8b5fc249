/* The doctor's report on stdout: facts, and problems with their fixes. */
#ifndef WEFT_DOCTOR_FINDINGS_H
#define WEFT_DOCTOR_FINDINGS_H

#include <stdbool.h>
#include <stdio.h>

#define DOCTOR_FINDING __attribute__((format(printf, 1, 2))) void

/* In place of what a report must not show. */
#define DOCTOR_HIDDEN "(hidden)"

DOCTOR_FINDING doctor_findings_section(const char *format, ...);
DOCTOR_FINDING doctor_findings_fact(const char *format, ...);

/* "What is wrong; what to do", as the library words its own. Each is printed only once. */
DOCTOR_FINDING doctor_findings_problem(const char *format, ...);

/* Makes a problem of each line in a file of the library's warnings and errors, and empties it. */
void doctor_findings_adopt(FILE *messages);

/*
 * From now on, what the library's code writes to stderr is a problem of the current section. If the
 * report is `shareable`, those lines lose this host's name and what they quote from the settings.
 */
void doctor_findings_listen(bool shareable);

/* Prints the last line, and returns the number of problems. */
int doctor_findings_conclude(void);

/* An empty file with no name, which children inherit and append to. */
FILE *doctor_findings_scratch(void);

#endif
