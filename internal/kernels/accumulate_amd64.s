#include "go_asm.h"
#include "textflag.h"
#include "load_amd64.h"

// R8 to R9 spans the terms, and R10 is the current one.
#define OPEN_TERM \
	MOVQ         Term_Data(R10), SI; \
	VBROADCASTSD Term_Scale(R10), Y13

#define NEXT_TERM(label) \
	ADDQ $Term__size, R10; \
	CMPQ R10, R9;          \
	JCS  label

// A prefetch past the end of a term is harmless.
#define PREFETCH(size) \
	PREFETCHT0 512(SI)(CX*size); \
	PREFETCHT0 576(SI)(CX*size)

#define ADD_ROUNDED(LOAD, i, sum) \
	LOAD(i, SI, Y8);    \
	VMULPD Y13, Y8, Y8; \
	VADDPD Y8, sum, sum

// ADD_EXACT gives the same bits if the product needs no rounding.
#define ADD_EXACT(LOAD, i, sum) \
	LOAD(i, SI, Y8); \
	VFMADD231PD Y13, Y8, sum

// ACCUMULATE keeps 32 sums in registers while it adds every term to them, so
// that the accumulator is read and written once. The rest goes four at a time.
#define ACCUMULATE(ADD_PRODUCT, LOAD, size, wide, wideTerm, narrow, narrowTerm) \
wide:                          \
	LEAQ    32(CX), DX;        \
	CMPQ    DX, BX;            \
	JGT     narrow;            \
	VMOVUPD 0(DI)(CX*8), Y0;   \
	VMOVUPD 32(DI)(CX*8), Y1;  \
	VMOVUPD 64(DI)(CX*8), Y2;  \
	VMOVUPD 96(DI)(CX*8), Y3;  \
	VMOVUPD 128(DI)(CX*8), Y4; \
	VMOVUPD 160(DI)(CX*8), Y5; \
	VMOVUPD 192(DI)(CX*8), Y6; \
	VMOVUPD 224(DI)(CX*8), Y7; \
	MOVQ    R8, R10;           \
wideTerm:                      \
	OPEN_TERM;                 \
	PREFETCH(size);            \
	ADD_PRODUCT(LOAD, 0, Y0);  \
	ADD_PRODUCT(LOAD, 4, Y1);  \
	ADD_PRODUCT(LOAD, 8, Y2);  \
	ADD_PRODUCT(LOAD, 12, Y3); \
	ADD_PRODUCT(LOAD, 16, Y4); \
	ADD_PRODUCT(LOAD, 20, Y5); \
	ADD_PRODUCT(LOAD, 24, Y6); \
	ADD_PRODUCT(LOAD, 28, Y7); \
	NEXT_TERM(wideTerm);       \
	VMOVUPD Y0, 0(DI)(CX*8);   \
	VMOVUPD Y1, 32(DI)(CX*8);  \
	VMOVUPD Y2, 64(DI)(CX*8);  \
	VMOVUPD Y3, 96(DI)(CX*8);  \
	VMOVUPD Y4, 128(DI)(CX*8); \
	VMOVUPD Y5, 160(DI)(CX*8); \
	VMOVUPD Y6, 192(DI)(CX*8); \
	VMOVUPD Y7, 224(DI)(CX*8); \
	MOVQ    DX, CX;            \
	JMP     wide;              \
narrow:                        \
	CMPQ    CX, BX;            \
	JGE     done;              \
	VMOVUPD (DI)(CX*8), Y0;    \
	MOVQ    R8, R10;           \
narrowTerm:                    \
	OPEN_TERM;                 \
	ADD_PRODUCT(LOAD, 0, Y0);  \
	NEXT_TERM(narrowTerm);     \
	VMOVUPD Y0, (DI)(CX*8);    \
	ADDQ    $4, CX;            \
	JMP     narrow

// func accumulateAVX2(t, n int, acc *float64, terms *Term, termCount int)
TEXT ·accumulateAVX2(SB), NOSPLIT, $0-40
	MOVQ  t+0(FP), AX
	MOVQ  n+8(FP), BX
	MOVQ  acc+16(FP), DI
	MOVQ  terms+24(FP), R8
	MOVQ  termCount+32(FP), R9
	IMULQ $Term__size, R9
	ADDQ  R8, R9
	DISPATCH
	ACCUMULATE(ADD_ROUNDED, LOAD_FLOAT16, 2, float16, float16Term, float16Rest, float16RestTerm)
	ACCUMULATE(ADD_ROUNDED, LOAD_BFLOAT16, 2, bfloat16, bfloat16Term, bfloat16Rest, bfloat16RestTerm)
	ACCUMULATE(ADD_ROUNDED, LOAD_FLOAT32, 4, float32, float32Term, float32Rest, float32RestTerm)
	ACCUMULATE(ADD_ROUNDED, LOAD_FLOAT64, 8, float64, float64Term, float64Rest, float64RestTerm)

done:
	VZEROUPPER
	RET

// func accumulateExactAVX2(t, n int, acc *float64, terms *Term, termCount int)
TEXT ·accumulateExactAVX2(SB), NOSPLIT, $0-40
	MOVQ  t+0(FP), AX
	MOVQ  n+8(FP), BX
	MOVQ  acc+16(FP), DI
	MOVQ  terms+24(FP), R8
	MOVQ  termCount+32(FP), R9
	IMULQ $Term__size, R9
	ADDQ  R8, R9
	DISPATCH
	ACCUMULATE(ADD_EXACT, LOAD_FLOAT16, 2, float16, float16Term, float16Rest, float16RestTerm)
	ACCUMULATE(ADD_EXACT, LOAD_BFLOAT16, 2, bfloat16, bfloat16Term, bfloat16Rest, bfloat16RestTerm)
	ACCUMULATE(ADD_EXACT, LOAD_FLOAT32, 4, float32, float32Term, float32Rest, float32RestTerm)
	ACCUMULATE(ADD_EXACT, LOAD_FLOAT64, 8, float64, float64Term, float64Rest, float64RestTerm)

done:
	VZEROUPPER
	RET

// func divideAVX2(n int, values *float64, divisor float64)
TEXT ·divideAVX2(SB), NOSPLIT, $0-24
	MOVQ         n+0(FP), BX
	MOVQ         values+8(FP), DI
	VBROADCASTSD divisor+16(FP), Y1
	XORQ         CX, CX

loop:
	VMOVUPD (DI)(CX*8), Y0
	VDIVPD  Y1, Y0, Y0
	VMOVUPD Y0, (DI)(CX*8)
	NEXT(loop, 4)

done:
	VZEROUPPER
	RET

// func addAVX2(n int, acc, other *float64)
TEXT ·addAVX2(SB), NOSPLIT, $0-24
	MOVQ n+0(FP), BX
	MOVQ acc+8(FP), DI
	MOVQ other+16(FP), SI
	XORQ CX, CX

loop:
	VMOVUPD 0(DI)(CX*8), Y0
	VMOVUPD 32(DI)(CX*8), Y1
	VADDPD  0(SI)(CX*8), Y0, Y0
	VADDPD  32(SI)(CX*8), Y1, Y1
	VMOVUPD Y0, 0(DI)(CX*8)
	VMOVUPD Y1, 32(DI)(CX*8)
	NEXT(loop, 8)

done:
	VZEROUPPER
	RET

// Given +0 and -0, the CPU picks by position. Picking both ways round gives
// both zeros, and JOIN settles the sign. Other results equal each other.
#define EXTREME(LOAD, PICK, JOIN) \
	LOAD(0, SI, Y0);        \
	VMOVUPD (DI)(CX*8), Y1; \
	PICK    Y0, Y1, Y2;     \
	PICK    Y1, Y0, Y3;     \
	JOIN    Y2, Y3, Y2;     \
	VMOVUPD Y2, (DI)(CX*8)

#define MINIMUM(LOAD) EXTREME(LOAD, VMINPD, VORPD)
#define MAXIMUM(LOAD) EXTREME(LOAD, VMAXPD, VANDPD)

// func minAVX2(t, n int, acc *float64, data *byte)
TEXT ·minAVX2(SB), NOSPLIT, $0-32
	MOVQ t+0(FP), AX
	MOVQ n+8(FP), BX
	MOVQ acc+16(FP), DI
	MOVQ data+24(FP), SI
	FOR_EACH(MINIMUM, 4)
	VZEROUPPER
	RET

// func maxAVX2(t, n int, acc *float64, data *byte)
TEXT ·maxAVX2(SB), NOSPLIT, $0-32
	MOVQ t+0(FP), AX
	MOVQ n+8(FP), BX
	MOVQ acc+16(FP), DI
	MOVQ data+24(FP), SI
	FOR_EACH(MAXIMUM, 4)
	VZEROUPPER
	RET
