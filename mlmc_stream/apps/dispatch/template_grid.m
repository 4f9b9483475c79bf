function mpc = grid
% An invented grid of six buses in two areas. Replace it with your own MATPOWER case.
mpc.version = '2';
mpc.baseMVA = 100;

%	bus	type	Pd	Qd	Gs	Bs	area	Vm	Va	baseKV	zone	Vmax	Vmin
mpc.bus = [
	1	3	0	0	0	0	1	1	0	220	1	1.1	0.9;
	2	2	60	0	0	0	1	1	0	220	1	1.1	0.9;
	3	1	90	0	0	0	1	1	0	220	1	1.1	0.9;
	11	2	110	0	0	0	2	1	0	220	1	1.1	0.9;
	12	1	140	0	0	0	2	1	0	220	1	1.1	0.9;
	13	2	100	0	0	0	2	1	0	220	1	1.1	0.9;
];

%	bus	Pg	Qg	Qmax	Qmin	Vg	mBase	status	Pmax	Pmin
mpc.gen = [
	1	220	0	0	0	1	100	1	260	60;
	2	100	0	0	0	1	100	1	160	20;
	11	180	0	0	0	1	100	1	240	30;
	13	0	0	0	0	1	100	1	120	0;
];

%	from	to	r	x	b	rateA	rateB	rateC	tap	shift	status	angmin	angmax
mpc.branch = [
	1	2	0	0.06	0	240	290	290	0	0	1	-360	360;
	1	3	0	0.06	0	240	290	290	0	0	1	-360	360;
	2	3	0	0.08	0	200	240	240	0	0	1	-360	360;
	2	11	0	0.12	0	170	210	210	0	0	1	-360	360;
	3	12	0	0.12	0	170	210	210	0	0	1	-360	360;
	11	12	0	0.06	0	240	290	290	0	0	1	-360	360;
	11	13	0	0.08	0	200	240	240	0	0	1	-360	360;
	12	13	0	0.08	0	200	240	240	0	0	1	-360	360;
];

%	model	startup	shutdown	n	c2	c1	c0
mpc.gencost = [
	2	0	0	3	0.01	18	200;
	2	0	0	3	0.02	24	100;
	2	0	0	3	0.02	30	100;
	2	600	0	3	0	65	0;
];
