/*! Built from frontend/ by `make frontend`. It includes Preact, under this licence:

The MIT License (MIT)

Copyright (c) 2015-present Jason Miller

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.
*/
var $,Sn,qs,be,Tt,ot,Tn,nt,Mn,Rt,Mt,$n,Ve=Symbol.for("pv"),at={},lt=[],Is=/^m(i|n|o|s|text|space)$/,Rn=Array.isArray,En=lt.slice,Te=Object.assign;function Se(e){e&&e.parentNode&&e.remove()}function st(e,t,n,r,o){var i={type:e,props:t,key:n,ref:r,__k:null,__:null,__b:0,__e:null,__c:null,constructor:Ve,__v:o||++Sn,__i:-1,__u:0};return!o&&$.vnode&&$.vnode(i),i}function R(e){return e.children}function rt(e,t){this.props=e,this.context=t,this.__g=0}function Me(e,t){if(t!=null){for(var n;t<e.__k.length;t++)if((n=e.__k[t])&&n.__e)return n.__e;if(typeof e.type!="function"||e.props.__P)return null}return e.__&&Me(e.__,e.__i+1)}function $t(e){(8&e.__g||(e.__g|=8,be.push(e),ot++))&&Tt==$.debounceRendering||((Tt=$.debounceRendering)||queueMicrotask)(Nn)}function Nn(){try{for(var e,t,n,r,o,i,a,l=1;be.length;)if($.__k&&$.__k(),be.length>l&&be.sort(Tn),e=be.shift(),l=be.length,e&&8&e.__g&&(o=e.__P)&&(r=(t=e.__v).__e,i=[],a=[],(n=Te({constructor:Ve},t)).__v=t.__v+1,$.vnode&&$.vnode(n),Et(o,n,t,e.__n,o.namespaceURI,32&t.__u?[r]:null,i,r||Me(t),32&t.__u,a),n.__v=t.__v,n.__.__k[n.__i]=n,An(i,n,a),t.__=t.__e=null,n.__e!=r))for(;(n=n.__)&&n.__c&&!n.props.__P;)n.__e=null,n.__k.some(function(d){return d&&(n.__e=d.__e)})}finally{(ot=be.length)&&(Tt||queueMicrotask)(Nn)}}function On(e,t,n,r,o,i,a,l,d,p,m){var g,u,c,_,f,b,w,h=r.__k||lt;for(Rn(t)||(t=[t]),d=Ds(n,t,h,d,b=t.length),g=0;g<b;g++)(c=n.__k[g])!=null&&(u=~c.__i&&h[c.__i]||at,c.__i=g,w=Et(e,c,u,o,i,a,l,d,p,m),_=c.__e,(u.ref!=c.ref||8&u.__u)&&(u.ref&&Nt(u.ref,null,c,u),c.ref&&m.push(c.ref,c.__c||_,c)),f=f||_,!(4&c.__u)||c.__v&&d&&d==u.__e&&typeof c.type=="function"?typeof c.type=="function"&&w!==void 0?d=w:_&&(d=_.nextSibling):d=Ln(c,d,e,!u.__v),u.__&&(u.__=u.__e=null),c.__u&=-21);return n.__e=f,d}function Ds(e,t,n,r,o){var i,a,l,d,p,m,g,u,c,_=n.length,f=_,b=0,w=0,h=e.__k=Array(o);for(i=0;i<o;i++)(a=t[i])!=null&&typeof a!="boolean"&&typeof a!="function"?(typeof a!="object"||a.constructor===String?a=h[i]=st(null,a):Rn(a)?a=h[i]=st(R,{children:a}):a.constructor===Ve&&a.__b?a=h[i]=st(a.type,a.props,a.key,a.ref,a.__v):h[i]=a,d=i+b,a.__=e,a.__b=e.__b+1,l=null,~(p=a.__i=Ws(a,n,d,f))&&(f--,(l=n[p])&&(l.__u|=2)),l&&l.__v?(a.__u|=16,p==d-1?b--:p==d+1?b++:p!=d&&(p>d?b--:b++,w=1)):(~p||(o>_?b--:o<_&&b++),typeof a.type!="function"&&(a.__u|=4))):h[i]=null;if(w){for(m=[],g=[],i=0;i<o;i++)if((a=h[i])&&16&a.__u){for(b=0,u=m.length;b<u;)m[c=b+u>>1]<a.__i?b=c+1:u=c;m[b]=a.__i,g[i]=b+1}for(b=m.length;i--;)g[i]&&(g[i]==b?b--:h[i].__u|=4)}if(f)for(i=0;i<_;i++)!(l=n[i])||2&l.__u||(l.__e==r&&(r=Me(l)),Ot(l,l));return r}function Ln(e,t,n,r){var o,i,a,l,d;if(typeof e.type=="function"){if(e.props.__P)return t;if(o=e.__k)for(i=0;i<o.length;i++)(a=o[i])&&(a.__=e,t=Ln(a,t,n,!1));return t}for(t&&!t.parentNode&&(t=Me(e))&&!t.parentNode&&(t=null),l=e.__e,d=t;d&&d.nodeType==8;)d=d.nextSibling;for(l!=d&&(!r&&n.moveBefore&&l.parentNode?n.moveBefore(l,t):n.insertBefore(l,t||null)),t=l;(t=t&&t.nextSibling)&&t.nodeType==8&&!t.data.startsWith("$s"););return t}function Ws(e,t,n,r){var o,i=e.key,a=e.type,l=t[n],d=l&&!(2&l.__u);if(l===null&&i==null||d&&i==l.key&&a==l.type)return n;if(r>(d?1:0)){for(o=n-1;o>=0;o--)if((l=t[o])&&!(2&l.__u)&&i==l.key&&a==l.type)return o;for(o=n+1;o<t.length;o++)if((l=t[o])&&!(2&l.__u)&&i==l.key&&a==l.type)return o}return-1}function Pn(e,t,n){n==null&&(n=""),t[0]=="-"?e.setProperty(t,n):e[t]=n}function tt(e,t,n,r,o){var i,a;if(t=="style")if(typeof n=="string")e.style.cssText=n;else{if(typeof r=="string"&&(e.style.cssText=r=""),r)for(t in r)n&&t in n||Pn(e.style,t);if(n)for(t in n)r&&n[t]===r[t]||Pn(e.style,t,n[t])}else if(t[0]=="o"&&t[1]=="n")typeof n!="function"&&(n=null),(e.__e||(e.__e={}))[t]=n,n&&typeof r=="function"||(a=Mt[t]||(Mt[t]=Hs(t)),(e.__a||(e.__a={}))[t]=Rt,i=t!=(t=t.replace(Mn,"$1")),(t=t.slice(2))[0]<"a"&&(t=t.toLowerCase()),n?e.addEventListener(t,a,i):e.removeEventListener(t,a,i));else{if(o=="http://www.w3.org/2000/svg")t=t.replace(/xlink(H|:h)/,"h").replace(/sName$/,"s");else if(t!="width"&&t!="height"&&t!="href"&&t!="list"&&t!="form"&&t!="tabIndex"&&t!="download"&&t!="rowSpan"&&t!="colSpan"&&t!="role"&&t!="popover"&&t in e)try{return void(e[t]=n??"")}catch{}if(typeof n=="function")return;n==null||n===!1&&t[4]!="-"?e.removeAttribute(t):e.setAttribute(t,t=="popover"&&n==1?"":n)}}function Hs(e){return function(t){var n=this.__e;if(n){if(n=n[e],t[nt]==null)t[nt]=Rt++;else if(t[nt]<this.__a[e])return;return n($.event?$.event(t):t)}}}function Et(e,t,n,r,o,i,a,l,d,p){var m,g,u,c,_,f,b,w,h,y,k,P,q,ge,K,Pe,X,E,A=t.type;if(t.constructor!==Ve)return null;128&n.__u&&(d=32&n.__u,m=n.__c.__z)&&(t.__u|=d,g=i=[],m.nodeType==8?l=it(m,i):i.push(m),l=i[0]||l),(m=$.__b)&&m(t);e:if(typeof A=="function"){u=a.length;try{if(w=t.props,h=(m=A.prototype)&&m.render,y=(m=A.contextType)&&r[m.__c],k=m?y?y.props.value:m.__:r,(c=n.__c)?(t.__c=c,2&c.__g&&(c.__g|=1)):(h?t.__c=c=new A(w,k):(t.__c=c=new rt(w,k),c.constructor=A,c.render=zs),y&&y.sub(c),c.state||(c.state={}),c.__n=r,c.__g|=8,c.__h=[],c.__k=[]),h&&(c.__s||(c.__s=c.state),A.getDerivedStateFromProps&&(c.__s==c.state&&(c.__s=Te({},c.__s)),Te(c.__s,A.getDerivedStateFromProps(w,c.__s)))),_=c.props,f=c.state,c.__v=t,n.__c){if(w!==_&&h&&!A.getDerivedStateFromProps&&c.componentWillReceiveProps&&c.componentWillReceiveProps(w,k),t.__v==n.__v&&!(8&c.__g)||!(4&c.__g)&&c.shouldComponentUpdate&&c.shouldComponentUpdate(w,c.__s,k)===!1){t.__v!=n.__v&&(c.props=w,c.state=c.__s,c.__g&=-9),t.__e=n.__e,t.__k=n.__k,t.__k.some(function(L){L&&(L.__=t)}),lt.push.apply(c.__h,c.__k),c.__k=[],c.__h.length&&a.push(c),l=Me(n);break e}c.componentWillUpdate&&c.componentWillUpdate(w,c.__s,k),h&&c.componentDidUpdate&&c.__h.push(function(){c.componentDidUpdate(_,f,b)})}else h&&!A.getDerivedStateFromProps&&c.componentWillMount&&c.componentWillMount(),h&&c.componentDidMount&&c.__h.push(c.componentDidMount);c.context=k,c.props=w,c.__P=e,c.__g&=-5,P=$.__r,q=h?1:25;do c.__g&=-9,P&&P(t),m=c.render(c.props,c.state=c.__s,c.context);while(8&c.__g&&--q);h&&(lt.push.apply(c.__h,c.__k),c.__k=[]),c.state=c.__s,c.getChildContext&&(r=Te({},r,c.getChildContext())),h&&n.__c&&c.getSnapshotBeforeUpdate&&(b=c.getSnapshotBeforeUpdate(_,f)),ge=m&&m.type===R&&m.key==null?m.props.children:m,w.__P&&(m=l,o=(e=w.__P).namespaceURI,d=i=null,n.props&&n.props.__P!=e&&(n.__k.some(function(L){L&&Ot(L,L)}),n.__k=null),l=n.__k&&Me(n,0)),l=On(e,ge,t,n,r,o,i,a,l,d,p),w.__P&&(t.__e=null,l=m),t.__u&=-161,g&&g.some(Se),c.__h.length&&a.push(c),1&c.__g&&(c.__g&=-4)}catch(L){if(a.length=u,t.__v=null,d||i)if(L&&L.then){if(t.__u|=128|d,i){for(~(X=i.indexOf(l||void 0))||(X=i.length);(E=i[X-1])&&E.nodeType==8;)X--;for(;X<i.length;X++)if(E=i[X])if(i[X]=null,K){if(E==Pe)break}else{if(E.nodeType!=8)break;E.data.startsWith("$s")&&(Pe=it(K=E))}}if(!K){for(;l&&l.nodeType==8&&l.nextSibling;)l=l.nextSibling;K=l}(m=it(K=t.__c.__z||(t.__c.__z=K)))?(t.__e=K,l=m):t.__e=l,l=l&&l.nextSibling}else i&&i.some(Se);else t.__e=n.__e;t.__k||(t.__k=n.__k||[]),t.__k.some(function(x){x&&(x.__=t)}),L&&L.then||Fn(t),(m=n.__c)&&m.__v!=t&&((t.__c=m).__v=t),$.__e(L,t,n)}}else l=t.__e=js(n.__e,t,n,r,o,i,a,d,p,e);return(m=$.diffed)&&m(t),l}function it(e,t){if(e&&e.nodeType==8&&e.data.startsWith("$s"))for(var n=1;e=e.nextSibling;){if(e.nodeType==8){if(e.data.startsWith("$s"))n++;else if(e.data.startsWith("/$s")&&!--n)return e}t&&t.push(e)}}function Fn(e){e&&(e.__c&&(e.__c.__g|=4),e.__k&&e.__k.some(Fn))}function An(e,t,n){for(var r=0;r<n.length;)Nt(n[r++],n[r++],n[r++]);$.__c&&$.__c(t,e),e.some(function(o){try{e=o.__h,o.__h=[],e.some(function(i){i.call(o)})}catch(i){$.__e(i,o.__v)}})}function js(e,t,n,r,o,i,a,l,d,p){var m,g,u,c,_,f,b,w,h=n.props||at,y=t.props,k=t.type;if(k=="svg"?o="http://www.w3.org/2000/svg":k=="math"?o="http://www.w3.org/1998/Math/MathML":o||(o="http://www.w3.org/1999/xhtml"),i){for(m=0;m<i.length;m++)if((_=i[m])&&(k?_.localName==k:_.nodeType==3)){e=_,i[m]=null;break}}if(!e){if(w=p.ownerDocument||document,!k)return w.createTextNode(y);e=w.createElementNS(o,k,y.is?y:p),l&&($.__m&&$.__m(t,i),l=!1),i=null}if(k){if(p=k=="template"&&e.content||e,i=k=="textarea"&&y.defaultValue!=null?null:i&&En.call(p.childNodes),!l&&i)for(h={},m=0;m<e.attributes.length;m++)h[(_=e.attributes[m]).name]=_.value;for(m in h)_=h[m],m=="dangerouslySetInnerHTML"?u=_:m=="children"||m in y||m=="value"&&"defaultValue"in y||m=="checked"&&"defaultChecked"in y||tt(e,m,null,_,o);for(m in y)_=y[m],m=="children"?c=_:m=="dangerouslySetInnerHTML"?g=_:m=="value"?f=_:m=="checked"?b=_:l&&typeof _!="function"||h[m]===_||tt(e,m,_,h[m],o);g?(l||u&&(g.__html==u.__html||g.__html==e.innerHTML)||(e.innerHTML=g.__html),t.__k=[]):(u&&(e.textContent=""),(k=="foreignObject"||o=="http://www.w3.org/1998/Math/MathML"&&Is.test(k))&&(o="http://www.w3.org/1999/xhtml"),On(p,c,t,n,r,o,i,a,i?i[0]:n.__k&&Me(n,0),l,d),i&&i.some(Se)),l&&k!="textarea"||(m="value",k=="progress"&&f==null?e.removeAttribute(m):f==null||f===e[m]&&(k!="progress"||f)||tt(e,m,f,h[m],o),m="checked",b!=null&&b!=e[m]&&tt(e,m,b,h[m],o))}else h===y||l&&e.data==y||(e.data=y);return e}function Nt(e,t,n,r){try{typeof e=="function"?t?t.__x=e(t)||1:r&&(r=r.__c||r.__e)&&(t=r.__x)&&(r.__x=null,typeof t=="function"?t():e(null)):e.current=t}catch(o){$.__e(o,n)}}function Ot(e,t,n){var r,o,i,a;if($.unmount&&$.unmount(e),!(r=e.ref)||r.current&&r.current!=e.__e||Nt(r,null,t,e),r=e.__c){if(r.componentWillUnmount)try{r.componentWillUnmount()}catch(l){$.__e(l,t)}r.__P=r.__n=null}if(r=e.__k)for(a=0;a<r.length;a++)r[a]&&Ot(r[a],t,typeof e.type!="function"||n&&!e.props.__P);n||((r=e.__c)&&(r=r.__z)&&(o=it(r,i=[]))&&(r==e.__e&&i.some(Se),Se(o),Se(r)),Se(e.__e)),e.__e=e.__c=e.__=null}function zs(e,t,n){return this.constructor(e,n)}function Bn(e,t){var n,r,o,i;$.__&&$.__(e,t),t.nodeType==9&&(t=t.documentElement),r=(n=e&&32&e.__u)?null:t.__k,t.__k=st(R,{children:[e]}),o=[],i=[],Et(t,t.__k,r||at,at,t.namespaceURI,r?null:t.firstChild?En.call(t.childNodes):null,o,r?r.__e:t.firstChild,n,i),An(o,t.__k,i),t.__k.props.children=null}function qn(e){function t(n){var r,o;return this.getChildContext||(r=new Set,(o={})[t.__c]=this,this.getChildContext=function(){return o},this.shouldComponentUpdate=function(i){this.props.value!=i.value&&r.forEach(function(a){a.__g|=4,$t(a)})},this.sub=function(i){r.add(i);var a=i.componentWillUnmount;i.componentWillUnmount=function(){r.delete(i),a&&a.call(i)}}),n.children}return t.__c="__cC"+$n++,t.__=e,t.Provider=(t.Consumer=function(n,r){return n.children(r)}).contextType=t,t}$={__e:function(e,t,n,r){for(var o,i,a;t=t.__;)if((o=t.__c)&&(t=o.__v)&&!(1&o.__g)){o.__g|=4;try{if((a=(i=o.constructor)&&i.getDerivedStateFromError)&&o.setState(i.getDerivedStateFromError(e)),o.componentDidCatch&&(o.componentDidCatch(e,r||{}),a=1),a&&8&o.__g)return void(o.__g|=2)}catch(l){e=l}}throw ot=0,e}},Sn=0,qs=function(e){return e!=null&&e.constructor===Ve},rt.prototype.setState=function(e,t){var n=this.__s;n&&n!=this.state||(n=this.__s=Te({},this.state)),typeof e=="function"&&(e=e(Te({},n),this.props)),e&&(Te(n,e),this.__v&&(t&&this.__k.push(t),$t(this)))},rt.prototype.forceUpdate=function(e){this.__v&&(this.__g|=4,e&&this.__h.push(e),$t(this))},rt.prototype.render=R,be=[],ot=0,Tn=function(e,t){return e.__v.__b-t.__v.__b},nt=Symbol(),Mn=/(PointerCapture)$|Capture$/i,Rt=0,Mt={},$n=0;var Un,U,In,Lt=Object.is,ct=0,Kn=[],ut=[],z=$,Dn=z.__r,Wn=z.diffed,Hn=z.__c,jn=z.unmount;function Fe(e){var t=Un++;z.__h&&z.__h(U,t,ct||e),ct=0;var n=U.__H||(U.__H={__:[],__h:[]});return n.__[t]||(n.__[t]={})}function j(e){return ct=1,At(Xn,e)}function At(e,t,n){var r,o=Fe(2);return o.t=e,o.__c||(o.__=[n?n(t):Xn(void 0,t),function(i){var a=(o.__N||o.__)[0],l=o.t(a,i);Lt(a,l)||(o.__N=[l,o.__[1]],o.__c.setState({}))}],o.__c=U,U.__f||(U.__f=!0,U.shouldComponentUpdate=(r=U.shouldComponentUpdate,function(i,a,l){var d=this.__H;if(!d)return!0;var p=!1,m=this.props!=i;if(d.__.some(function(u){u.__N&&(p=!0,Lt(u.__[0],u.__N[0])||(m=!0))}),r){var g=r.call(this,i,a,l);return p?g||m:g}return!p||m}))),o.__}function se(e,t){var n=Fe(3);!z.__s&&Bt(n.__H,t)&&(n.__P=!0,n.__=e,n.u=t,U.__H.__h.push(n))}function Gn(e,t){var n=Fe(4);!z.__s&&Bt(n.__H,t)&&(n.__P=!1,n.__=e,n.u=t,U.__h.push(n))}function Ke(e){return ct=5,W(function(){return{current:e}},[])}function W(e,t){var n=Fe(7);return Bt(n.__H,t)&&(n.__=e(),n.__H=t),n.__}function Qn(e){var t=U.context[e.__c],n=Fe(9);return n.c=e,t?(n.__==null&&(n.__=!0,t.sub(U)),t.props.value):e.__}function Jn(e){var t=Fe(10),n=j();return t.__=e,U.componentDidCatch||(U.componentDidCatch=function(r,o){t.__&&t.__(r,o),n[1](r)}),[n[0],function(){return n[1]()}]}function Yn(e){for(var t,n=[],r=function(){try{Ue(t)}catch(o){e?z.__e(o,{__:(t=t.__P)&&t.__v}):(t.__c=function(){throw o},n.push(t))}};t=ut.shift();)r();ut=n}function Vs(){var e;do for(Yn(1);e=Kn.shift();){var t=e.__H;if(e.__P&&t)try{t.__h.some(Ue),t.__h.some(Ft),t.__h=[]}catch(n){t.__h=[],z.__e(n,e.__v)}}while(ut.length)}z.__k=Yn,z.__r=function(e){Dn&&Dn(e);var t=e.__c,n=t.__H;n&&(U==t?t.__h=[]:(n.__h.some(Ue),n.__h.some(Ft)),n.__h=[],n.__.some(function(r){r.__N&&(r.__=r.__N),r.u=r.__N=void 0})),U=t,Un=0},z.diffed=function(e){Wn&&Wn(e);var t=e.__c;t&&t.__H&&(t.__H.__h.length&&Vn(Kn.push(t)),t.__H.__.some(function(n){n.u&&(n.__H=n.u)})),U=null},z.__c=function(e,t){t.some(function(n){try{n.__h.some(Ue),n.__h=n.__h.filter(function(r){return!r.__||Ft(r)})}catch(r){n.__h=[function(){throw r}]}}),Hn&&Hn(e,t)},z.unmount=function(e){jn&&jn(e);var t,n,r=e.__c;r&&r.__H&&(r.__H.__.some(function(o){try{if(o.__P&&o.__c){if(n===void 0){for(n=e.__;n&&(!n.__c||!n.__c.__P);)n=n.__;n=n&&n.__c}o.__P=n,Vn(ut.push(o))}else Ue(o)}catch(i){t=i}}),r.__H=void 0,t&&z.__e(t,r.__v))};var zn=typeof requestAnimationFrame=="function";function Us(e){var t=function(){clearTimeout(n),zn&&cancelAnimationFrame(r),setTimeout(e)},n=setTimeout(t,35),r=zn&&requestAnimationFrame(t)}function Vn(e){e!=1&&In==z.requestAnimationFrame||((In=z.requestAnimationFrame)||Us)(Vs)}function Ue(e){var t=e.__c;typeof t=="function"&&(e.__c=void 0,t())}function Ft(e){e.__c=e.__()}function Bt(e,t){return!e||e.length!=t.length||t.some(function(n,r){return!Lt(n,e[r])})}function Xn(e,t){return typeof t=="function"?t(e):t}var es=4e3,Ks=64,Gs={int16:Int16Array,int32:Int32Array,float32:Float32Array,float64:Float64Array},qt="TensorBoard does not answer. This page will go on when it does.",Zn=document.getElementById("results")?.textContent,Ge=Zn&&JSON.parse(Zn),_e=Ge!==void 0;function ts(e,t=2){if(typeof e!="object"||e===null||Array.isArray(e))return e;let{dtype:n,base64:r}=e;if(n&&typeof r=="string"){let o=atob(r),i=new Uint8Array(o.length);for(let a=0;a<i.length;a++)i[a]=o.charCodeAt(a);return new Gs[n](i.buffer)}return t?Object.fromEntries(Object.entries(e).map(([o,i])=>[o,ts(i,t-1)])):e}function It(e){return"problem"in e?e:{value:ts(e)}}async function ns(e){let t=await fetch(e);if(!t.ok)throw new Error(t.statusText);return t.text()}function ss(){let[e,t]=j({value:Ge?.listing});return se(()=>{let n="",r=0;async function o(){if(!n||!document.hidden&&innerWidth>0){let i=await ns("runs").catch(()=>qt);i===qt?t(a=>({...a,problem:i})):i!==n&&t(It(JSON.parse(i))),n=i}r=setTimeout(o,es)}return Ge||o(),()=>clearTimeout(r)},[]),e}var $e=new Map,Dt={};function Qs(e,t){let n=`${t}:${e.path}:${e.parts[t]}`,r=$e.get(n)??{result:Dt,done:Promise.resolve()};return $e.delete(n)||(Ge?r.result=It(Ge.parts[`${t}:${e.path}`]):r.done=ns(`part?${new URLSearchParams({folder:e.path,part:t})}`).then(o=>Object.assign(r,{result:It(JSON.parse(o))}),()=>{r.result={problem:qt},setTimeout(()=>$e.delete(n),es/2)})),$e.set(n,r),$e.size>Ks&&$e.delete($e.keys().next().value),r}function Re(e,t){let[,n]=At((o,i)=>o+1,0),r=e.map(o=>o?.parts[t]?Qs(o,t):void 0);for(let o of r)o?.result===Dt&&o.done.then(n);return r.map(o=>o?.result??Dt)}function I(e,t){return Re([e],t)[0]}var Qe=e=>t=>t==null||!Number.isFinite(t)?"n/a":e(t).replace("-","\u2212"),v=Qe(e=>Math.round(e).toLocaleString("en")),S=(e,t=1)=>Qe(n=>`${(100*n).toFixed(t)}%`)(e),O=(e,t=3)=>Qe(n=>n.toFixed(t))(e),ve=Qe(e=>Number(e.toPrecision(3)).toLocaleString("en",{maximumFractionDigits:9})),Z=Qe(e=>e.toLocaleString("en",{maximumSignificantDigits:5})),ie=(e,t=ve)=>(e&&e>0?"+":"")+t(e),Ae=(e,t)=>`${v(e)} ${e===1?t.slice(0,-1):t}`;function Js(e){if(typeof e!="string")return String(e??"");let t=/^[=+\-@\t\r]/.test(e)?`'${e}`:e;return/[",\r\n]/.test(t)?`"${t.replaceAll('"','""')}"`:t}function Be(e,t){let n=t.map(o=>`${o.map(Js).join(",")}\r
`),r=URL.createObjectURL(new Blob(n,{type:"text/csv"}));Object.assign(document.createElement("a"),{href:r,download:e}).click(),setTimeout(()=>URL.revokeObjectURL(r),6e4)}var Wt=qn(void 0),T=()=>Qn(Wt),rs=`lit_attrib:place:${location.pathname}`;function is(){let[e,t]=j(()=>Ht("sessionStorage",rs)??{view:"findings"});return se(()=>{history.replaceState(e,""),addEventListener("popstate",({state:n})=>n&&t(n))},[]),se(()=>{jt("sessionStorage",rs,e)},[e]),[e,(n,r)=>{let o={...e,...n};r?.replace||history.pushState(o,""),t(o)}]}function Ht(e,t){try{return JSON.parse(window[e].getItem(t)??"null")??void 0}catch{return}}function jt(e,t,n){try{return window[e].setItem(t,JSON.stringify(n)),!0}catch{return!1}}var Y=(e,t)=>e.folders.filter(n=>n.parts[t]),qe=e=>Y(e,"predictions"),Ie=(e,t)=>e.name==="."?t.logdir.replace(/\/+$/,"").split("/").at(-1)||".":e.name;function Ee(e,t,n){let r=e.path===t.name?Ie(t,n):e.path,o=r.startsWith(`${t.name}/`)?r.slice(t.name.length+1):r,i=/^(?:(?:diagnostics|behavior|labels)\/)?(val|test|train)(.*?)(?:_epoch(\d+))?_step(\d+)(.*)$/.exec(o);if(!i)return o;let[,a,l,d,p,m]=i,g={val:"Validation",test:"Test",train:"Training"}[a],u=Number(p)?[d&&`epoch ${Number(d)}`,`step ${Number(p).toLocaleString("en")}`]:[],c=m.replace("dataloader_idx_","loader ").split("_");return[g,l.slice(1),...u,...c].filter(Boolean).join(", ")}function G(e){let{run:t,chosen:n}=T(),r=Y(t,e),o=r.findLast(a=>!/(^|\/)labels\/(val|test)/.test(a.path))??r.at(-1),i=r.find(a=>a.path===n.folder)??o;return{folders:r,folder:i,...I(i,e)}}function pt(e,t,n){let r=t?.parts.previews?[t]:Y(e,"previews").slice(-3);return Re(r,"previews").map(a=>a.value).findLast((a,l)=>r[l]===t||n&&a?.fingerprint===n)?.previews??{}}var N=e=>Array.from({length:e},(t,n)=>n),ee=e=>e.reduce((t,n)=>t+n,0);function dt(e,t=e.threshold){let{label:n,prediction:r,confidence:o,loss:i,logit:a}=e.columns;if(e.kind==="regression")return Ys(e,r??[]);if(a)return Xs(e,a,t);let l={label:n,prediction:r,confidence:o,loss:i};return{table:e,names:e.class_names,length:n.length,at:N(n.length),...l}}function Ys(e,t){let{class_names:n,columns:r}=e,o=N(r.label.length).filter(u=>!Number.isNaN(r.label[u])),[i,a]=[r.label,t].map(u=>o.map(c=>u[c])),l=o.map(u=>u%n.length),d=n.map(()=>({size:0,mean:0,squares:0}));i.forEach((u,c)=>{let _=d[l[c]],f=u-_.mean;_.mean+=f/++_.size,_.squares+=f*(u-_.mean)});let p=d.map(({size:u,squares:c})=>Math.sqrt(c/(u-1))||1),m=i.map((u,c)=>Number.isFinite(a[c])?Math.abs(a[c]-u)/p[l[c]]:1/0),g=o.map(u=>Math.floor(u/n.length));return{table:e,names:n,length:o.length,at:g,label:i,prediction:a,confidence:[],loss:m,output:l}}function Le(e,t){let n=e.names.map(()=>({size:0,absolute:0,squared:0}));for(let i=0;i<e.length;i++){let a=n[e.output?.[i]??0];a.size++,a.absolute+=Math.abs(Ne(e,i)),a.squared+=Ne(e,i)**2}let r=n.filter((i,a)=>i.size&&(t??a)===a),o=i=>ee(r.map(i))/r.length;return{MAE:o(i=>i.absolute/i.size),RMSE:o(i=>Math.sqrt(i.squared/i.size))}}function Xs(e,t,n){let r=e.kind==="multilabel",o=r?e.class_names.length:1,i=e.columns.label,a=[],l=new Set;for(let f=0;f<i.length;f++)i[f]<0||(a.push(f),Number.isFinite(t[f])||l.add(Math.floor(f/o)));let[d,p,m]=N(3).map(()=>new Int32Array(a.length)),[g,u,c]=N(3).map(()=>new Float64Array(a.length));a.forEach((f,b)=>{let w=2*(f%o);d[b]=Math.floor(f/o);let h=l.size>0&&l.has(d[b]);g[b]=h?Number.NaN:1/(1+Math.exp(-t[f]));let y=+(g[b]>n+1e-15),k=i[f]?-t[f]:t[f];p[b]=w+i[f],m[b]=h?-1:w+y,u[b]=y?g[b]:1-g[b],c[b]=h?1/0:Math.max(k,0)+Math.log1p(Math.exp(-Math.abs(k)))});let _=r?e.class_names.flatMap(f=>[`not ${f}`,f]):e.class_names;return{table:e,names:_,length:a.length,at:d,label:p,prediction:m,confidence:u,loss:c,yes:g}}var Q=(e,t)=>e.names[t]??"no prediction",re=(e,t)=>e.table.columns.index[e.at[t]],oe=(e,t)=>e.label[t]!==e.prediction[t],Ne=(e,t)=>e.prediction[t]-e.label[t],xe=(e,t)=>e.table.columns.count?.[t]??1,Zs={classes:"samples",multilabel:"labels",regression:"values",tokens:"tokens",pixels:"pixels"},ae=e=>Zs[e.table.kind];function te(e,t){let n=[];for(let r=0;r<e.length;r++)t(r)&&n.push(r);return n.sort((r,o)=>e.loss[o]*xe(e,o)-e.loss[r]*xe(e,r)||r-o)}var mt=(e,t,n)=>r=>e.label[r]===t&&e.prediction[r]===n,Oe=class{constructor(t){this.rows=t;let n=t.names.length+1;this.support=t.names.map(()=>0);let r=t.output?0:t.length;for(let o=0;o<r;o++){let i=t.label[o]*n+t.prediction[o]+1;this.counts.set(i,(this.counts.get(i)??0)+xe(t,o)),this.support[t.label[o]]+=xe(t,o)}this.total=ee(this.support),this.cells=[...this.counts].sort(([o,i],[a,l])=>l-i||o-a).map(([o,i])=>({label:Math.floor(o/n),prediction:o%n-1,count:i})),this.confused=this.cells.filter(o=>o.label!==o.prediction),this.mistakes=ee(this.confused.map(o=>o.count))}rows;support;cells;confused;mistakes;total;counts=new Map;count(t,n){return this.counts.get(t*(this.rows.names.length+1)+n+1)??0}get accuracy(){return(this.total-this.mistakes)/(this.total+this.rows.table.unlisted)}recall(t){return this.count(t,t)/this.support[t]}get weakest(){let t=this.rows.table.kind==="multilabel";return N(this.support.length).filter(r=>this.support[r]&&(!t||r%2)).sort((r,o)=>this.recall(r)-this.recall(o))}},os=(e,t)=>e.yes?Math.max(e.yes[t],1-e.yes[t]):e.confidence[t],er=(e,t)=>e.table.columns.correct?.[t]??+(e.yes?+(e.yes[t]>.5)===e.label[t]%2:!oe(e,t)),zt=(e,t)=>e.prediction[t]===-1?-1:Math.min(14,Math.trunc((os(e,t)-1e-14)*15));function ye(e){let t=N(15).map(()=>({count:0,confidence:0,right:0})),n=e.table.kind==="multilabel"?e.names.length/2:1,r=N(n).map(()=>({count:0,byBin:new Float64Array(15)}));for(let i=0;i<e.length;i++){let a=zt(e,i);if(a<0)continue;let l=xe(e,i),[d,p]=[l*er(e,i),l*os(e,i)],m=r[n>1?e.label[i]>>1:0];t[a].count+=l,t[a].confidence+=p,t[a].right+=d,m.count+=l,m.byBin[a]+=d-p}let o=r.filter(i=>i.count).map(i=>ee([...i.byBin].map(Math.abs))/i.count);return{bins:t,ece:ee(o)/o.length}}function ft(e,t){let n=1.959963984540054,r=(e+n**2/2)/(t+n**2),o=n*Math.sqrt(e*(t-e)/t+n**2/4)/(t+n**2);return[Math.max(0,r-o),Math.min(1,r+o)]}function as(e,t){let n=-(e+t)*Math.LN2,r=0;for(let o=0;o<=Math.min(e,t);o++)r+=Math.exp(n),n+=Math.log((e+t-o)/(o+1));return Math.min(1,2*r)}function ls(e,t){let n="Evaluate both models on the same data, split with the same seed.";if(t.table.kind==="pixels")return"Masks are not stored pixel by pixel. Compare them with lit-attrib compare.";if(e.table.kind!==t.table.kind)return`These passes are of different tasks. ${n}`;let r=m=>m.table.class_names.every((g,u)=>g===String(u)),o=!r(e)&&!r(t)&&e.names.some((m,g)=>m!==t.names[g]);if(e.names.length!==t.names.length||o)return`These passes have different classes. ${n}`;let[i,a]=[e,t].map(tr);if(!i||!a)return"One of these passes does not know which samples its rows are.";let l=(m,g)=>m.table.columns.source_index[m.at[g]],d=(m,g)=>l(e,i[g])===l(t,m)&&e.label[i[g]]===t.label[m];if(i.length!==a.length||!a.every(d))return`These passes are of different samples. ${n}`;let p=new Array(t.length);return a.forEach((m,g)=>{p[m]=i[g]}),p}function tr(e){let{source_index:t,position:n}=e.table.columns;if(t[0]<0)return;let r=(o,i,a)=>o?o[e.at[i]]-o[e.at[a]]:0;return N(e.length).sort((o,i)=>r(t,o,i)||r(n,o,i)||o-i)}var nr=Symbol.for("pv"),sr=0;function s(e,t,n,r,o,i){t||(t={});var a,l,d=t;if("ref"in d&&typeof e!="function")for(l in d={},t)l=="ref"?a=t[l]:d[l]=t[l];var p={type:e,props:d,key:n,ref:a,__k:null,__:null,__b:0,__e:null,__c:null,constructor:nr,__v:--sr,__i:-1,__u:0};return(o||i)&&(p.__source=o,p.__self=i),$.vnode&&$.vnode(p),p}var H=([e,t],n)=>`${Math.min(100,Math.max(0,100*(n-e)/(t-e)))}%`;function de(e,t=.08){let[n,r]=[1/0,-1/0];for(let i of e)i!=null&&Number.isFinite(i)&&([n,r]=[Math.min(n,i),Math.max(r,i)]);if(n>r)return[0,1];let o=r>n?t*(r-n):Math.abs(n)/50||.5;return[n-o,r+o]}function cs([e,t]){let n=10**Math.floor(Math.log10((t-e)/6)),r=n*([1,2,5].find(i=>(t-e)/(n*i)<=6)??10),o=Math.ceil(e/r-1e-9);return N(Math.floor(t/r+1e-9)-o+1).map(i=>(o+i)*r)}function le({x:e,y:t,height:n,children:r}){return s("figure",{class:t?"plot with-y":"plot",children:[t&&s("span",{class:"y-title",children:t.title}),s("div",{class:"area",style:{height:`${n}px`},children:[t&&cs(t.span).map(o=>s("span",{class:"y-tick",style:{bottom:H(t.span,o)},children:s("span",{children:(t.show??ve)(o)})},o)),cs(e.span).map(o=>s("span",{class:"x-tick",style:{left:H(e.span,o)},children:(e.show??ve)(o)},o)),r]}),s("figcaption",{children:e.title})]})}function ht({x:e,y:t,points:n}){return s("svg",{class:"marks","aria-hidden":"true",children:n.map(([r,o],i)=>s("circle",{cx:H(e,r),cy:H([t[1],t[0]],o),r:n.length>400?1.8:3.5},i))})}var gt=()=>s("svg",{class:"marks","aria-hidden":"true",children:s("line",{x1:"0",y1:"100%",x2:"100%",y2:"0"})});function we(e){let{span:t,value:n,low:r,high:o,line:i}=e;return s("span",{class:`interval ${e.tone??""}`,children:[i!=null&&s("i",{class:"line",style:{left:H(t,i)}}),r!=null&&o!=null&&s("i",{class:"whisker",style:{left:H(t,r),right:H([t[1],t[0]],o)}}),n!=null&&s("i",{class:"dot",style:{left:H(t,n)}})]})}var ke=({share:e,tone:t=""})=>s("span",{class:`bar ${t}`,children:s("i",{style:{width:H([0,1],e)}})});function C(e){return s("section",{class:"panel",children:[s("header",{children:[s("h2",{children:e.title}),e.tools&&s("div",{class:"tools",children:e.tools})]}),e.hint&&s("p",{class:"hint",children:e.hint}),e.children]})}function M(e){return s("button",{type:"button",class:e.class??"button",title:e.title,"aria-pressed":e.pressed,onClick:e.onClick,children:e.children})}function ce(e){return s("label",{class:"select",children:[s("span",{children:e.label}),s("select",{"aria-label":e.label,value:e.value,onChange:t=>e.onChange(t.currentTarget.value),children:e.options.map(([t,n])=>s("option",{value:t,children:n},t))})]})}function Ce({folders:e,folder:t}){let{run:n,listing:r,go:o}=T();if(e.length<2||!t)return null;let i=e.map(a=>[a.path,Ee(a,n,r)]);return s(ce,{label:"From",value:t.path,options:i,onChange:a=>o({chosen:{folder:a}})})}function B({title:e,code:t,children:n}){return s("section",{class:"empty",children:[s("h2",{children:e}),s("p",{children:n}),t&&s("pre",{children:t})]})}var J=({children:e})=>s("p",{class:"notice",role:"status",children:e}),D=({problem:e})=>e?s(J,{children:e}):s("p",{class:"loading",children:"Loading\u2026"});function ue(e){let t=s(R,{children:[s("span",{children:e.name}),s("strong",{class:e.tone,children:e.value}),s("small",{children:e.children})]});return e.onClick?s(M,{class:"stat",onClick:e.onClick,children:t}):s("div",{class:"stat",children:t})}var us=e=>/^data:image\/(png|jpeg);base64,/.test(e??"");function me({preview:e}){return us(e?.picture)?s("img",{class:"sample",src:e?.picture,alt:""}):e?.text===void 0?s("span",{class:"sample none",children:"No preview"}):s("q",{class:"sample",children:[e.text,e.marked&&s("mark",{children:e.marked})]})}function bt({facts:e}){let t=Object.entries(e).filter(([,n])=>n!=null&&n!=="");return s("dl",{children:t.flatMap(([n,r])=>[s("dt",{children:n},n),s("dd",{children:r},`${n}:`)])})}function fe(e){let t=s(R,{children:[s(me,{preview:e.preview}),s("span",{class:"caption",children:e.children})]}),n=`tile ${e.class??""}`;return e.onClick?s(M,{...e,class:n,onClick:e.onClick,children:t}):s("div",{class:n,title:e.title,children:t})}function _t({label:e,said:t,place:n,figure:r}){return s("span",{class:Math.max(e.length,t?.length??0)>4?"verdict long":"verdict",children:[s("b",{children:e}),s("span",{class:t===void 0?"good":"bad",children:t===void 0?"right":`as ${t}`}),s("small",{children:n}),s("small",{children:r})]})}function ne(e){let[t,n]=j(e.step),r=e.items.length-t;return s(R,{children:[e.children(e.items.slice(0,t)),r>0&&s(M,{class:"button more",onClick:()=>n(t+Math.max(e.step,t)),children:["Show more (",v(r)," left)"]})]})}function F(e){let t=e.head.map(n=>n.endsWith("#")?"number":void 0);return s("div",{class:"scrolls",children:s("table",{class:"list",children:[s("thead",{children:s("tr",{children:e.head.map((n,r)=>s("th",{class:t[r],children:n.replace(/#$/,"")},n))})}),s("tbody",{children:e.rows.map(({cells:n,onClick:r,pressed:o},i)=>s("tr",{children:n.map((a,l)=>s("td",{class:t[l],children:r&&!l?s(M,{class:"row",onClick:r,pressed:o,children:a}):a},l))},i))})]})})}function ps({title:e,onClose:t,children:n}){let r=Ke(null);return se(()=>{r.current?.setAttribute("closedby","any"),r.current?.showModal()},[]),s("dialog",{ref:r,onClose:t,"aria-label":e,children:s(C,{title:e,tools:s(M,{onClick:t,children:"Close"}),children:n})})}function he({wanted:e}){let{run:t,pass:n}=T(),r=Y(t,"figures").filter(i=>i===n||!(i.superseded||i.parts.predictions)),o=Re(r,"figures").flatMap(i=>Object.entries(i.value?.figures??{}));return s("div",{class:"figures",children:o.map(([i,a])=>e(i)&&us(a)&&s("img",{src:a,alt:i,title:`${i}.png`},i))})}function ds(e,t,n){let r=(i,a)=>t.output?Math.abs(Number(i.split(" ").at(-1))-a)<=1e-4*Math.abs(a):i===Q(t,a);return(t.table.kind!=="classes"||Math.abs((e.confidence??0)-t.confidence[n])<.01)&&e.query===re(t,n)&&r(e.label,t.label[n])&&r(e.prediction,t.prediction[n])}function ms(){let{chosen:e,go:t}=T(),{value:n,problem:r,...o}=G("blame");if(!o.folder)return s(B,{title:"No mistake of this run has been traced yet",code:`found = blame(module, train_loader, val_loader, loop)
found.prove()
found.save(f"{trainer.log_dir}/blame")`,children:"Blame finds the training samples behind the worst mistakes. Save it in the run's folder, and it appears here."});if(!n)return s(D,{problem:r});let i=n.errors.find(a=>a.query===e.query)??n.errors[0];return s("div",{class:"split",children:[s("div",{class:"stack",children:[s(C,{title:"Mistakes",hint:"The worst first. Choose one to see the training samples behind it.",tools:s(Ce,{...o}),children:s("div",{class:"tiles",children:n.errors.map(a=>s(Vt,{blame:n,error:a,pressed:a===i,onClick:()=>t({chosen:{...e,query:a.query}})},a.query))})}),s(ir,{blame:n})]}),s(C,{title:`Why \u201C${i.label}\u201D is taken for \u201C${i.prediction}\u201D in #${i.query}`,hint:`Each training sample is shown with its own label, and with its score${n.method?` by ${n.method}`:""}.`,children:[s(Ut,{blame:n,query:i.query}),!n.previews.train&&s(he,{wanted:a=>a.startsWith("blame_")})]})]})}function Vt({blame:e,error:t,...n}){return s(fe,{preview:e.previews.queries?.[t.query],...n,children:s(_t,{label:t.label,said:t.prediction,place:`#${t.query}`,figure:t.confidence===null?"":S(t.confidence,0)})})}function Ut({blame:e,query:t}){let n=e.samples.filter(r=>r.query===t).map(r=>({...r,preview:e.previews.train?.[r.index]}));return s(Kt,{titles:["Training samples that pushed towards the mistake","Training samples that pushed back"],samples:n})}function Kt(e){let t=Math.max(...e.samples.map(n=>Math.abs(n.score)));return e.titles.map((n,r)=>{let o=r?"good":"bad",i=e.samples.filter(a=>a.score>0==!!r);return s("section",{children:[s("h3",{class:o,children:n}),!i.length&&s("p",{class:"hint",children:"There are none."}),s("div",{class:"tiles",children:i.map(a=>s(fe,{preview:a.preview,title:a.label,children:[s("span",{children:[s("b",{children:a.label}),s("small",{children:["#",a.index]})]}),s("span",{children:[s(ke,{share:Math.abs(a.score)/t,tone:o}),s("small",{children:ie(a.score)})]})]},a.index))})]},n)})}var rr={nothing:"Nothing",blamed:"The blamed",random:"Random ones"};function ir({blame:e}){return e.proof.length?s(C,{title:"Proof",hint:"The model was trained again without some samples. If the blame is right, leaving out the blamed raises the mistakes' margin, and leaving out random ones does not.",children:s(Gt,{blame:e})}):s(C,{title:"Proof",hint:"This blame has not been proved. Call prove() before you save it, to retrain without the blamed samples."})}function Gt({blame:{proof:e,errors:t},brief:n}){let r=de([0,...e.flatMap(o=>[o.low,o.high])]);return s(F,{head:["Left out","Fixed#",...n?[]:["Accuracy#"],"Margin#",n?"":"95% interval"],rows:e.map(o=>({cells:[`${rr[o.without]??o.without}${o.removed?` (${v(o.removed)})`:""}`,`${o.flipped} of ${t.length}`,...n?[]:[S(o.accuracy)],ie(o.change,i=>O(i,2)),s(we,{span:r,value:o.change,low:o.low,high:o.high,line:0,tone:(o.low??0)>0?"good":""},"change")]}))})}function Qt(e){let{run:t,pass:n,go:r}=T(),{value:o,problem:i}=I(n,"predictions"),a=W(()=>o&&new Oe(dt(o,e)),[o,e]),l=pt(t,n,o?.fingerprint),d=p=>r({chosen:p,pass:n?.path});return{pass:a&&{rows:a.rows,confusion:a,previews:l,choose:d},problem:i}}function De({view:e}){let t=T(),{pass:n,problem:r}=Qt(t.place.view==="confusion"?t.place.threshold:void 0);return t.pass?n?n.rows.length?s(R,{children:[s(Jt,{rows:n.rows}),s(e,{...n})]}):s(B,{title:"This pass is empty",children:"It evaluated no labelled sample."}):s(D,{problem:r}):s(B,{title:"This run has no predictions",code:"Trainer(callbacks=[Diagnostics()])",children:"With this callback, each validation and test stores them. In a config, add callbacks=diagnostics."})}function Jt({rows:{table:e}}){let t=e.columns.index.length;return s(R,{children:[t<e.total&&s(J,{children:["This pass has ",v(e.total)," rows. The charts and lists here are of ",v(t)," of them, drawn at random.",_e&&" The TensorBoard tab holds ten times as many."]}),e.unlisted>0&&s(J,{children:[Ae(e.unlisted,"rows")," had no prediction, and cannot be listed."]})]})}function vt(e,t){let n=e.table.columns.position?.[e.at[t]];return(re(e,t)<0?`row ${e.at[t]}`:`#${re(e,t)}`)+(n===void 0?"":` at ${n}`)}function xt(e,t){return[e.label[t],e.prediction[t]].map(r=>e.output?Z(r):Q(e,r))}function Yt(e){if(e.output)return{Error:n=>Ne(e,n)};let t={Confidence:n=>e.confidence[n],Loss:n=>e.loss[n]};return e.table.kind==="pixels"?{Pixels:n=>xe(e,n),...t}:t}var Xt={Error:ie,Pixels:v,Confidence:S,Loss:e=>O(e,2)},fs=16,hs=({table:e,names:t})=>e.kind==="tokens"&&t.some(n=>n.startsWith(" "));function yt({rows:e,previews:t},n){let{position:r}=e.table.columns;if(!r||!hs(e))return t[re(e,n)];let o=a=>re(e,a)===re(e,n)&&r[n]-r[a]===n-a;return{text:N(fs).map(a=>n-fs+a).filter(o).map(a=>Q(e,e.label[a])).join(""),marked:Q(e,e.label[n])}}var wt=({rows:e,previews:t},n)=>hs(e)?n:n.filter(r=>t[re(e,r)]);function Zt({pass:e,row:t,onClick:n,note:r}){let{rows:o}=e,[i,a]=xt(o,t),[l,d]=Object.entries(Yt(o))[0];return s(fe,{preview:yt(e,t),onClick:n,title:`${vt(o,t)}: ${i}, predicted as ${a}`,children:[s(_t,{label:i,said:oe(o,t)?a:void 0,place:vt(o,t),figure:l==="Confidence"?S(d(t),0):Xt[l](d(t))}),r&&s("small",{children:r})]})}function pe(e){let{pass:t,found:n,note:r}=e,{rows:o}=t,[i,a]=j(),l=wt(t,n),{sources:d,columns:p}=o.table,m=Object.entries(Yt(o)),g=()=>Be("samples.csv",[["index","source_index","position","output","label","prediction",...m.map(([f])=>f.toLowerCase()),"source"],...n.map(f=>[...[p.index,p.source_index,p.position].map(b=>b?.[o.at[f]]),...o.output?[o.names[o.output[f]],o.label[f],o.prediction[f]]:[null,...xt(o,f)],...m.map(([,b])=>b(f)),d?.[o.at[f]]])]),u=Ae(ee(n.map(f=>xe(o,f))),ae(o)),c=o.table.kind==="pixels"?` in ${Ae(n.length,"groups")}, each within one image`:"",_=l.length===n.length?"":l.length?` ${v(l.length)} of them can be shown, and the list below has all.`:" No picture or text of them is stored.";return s(C,{title:e.title,hint:n.length?`${u}${c}, the worst first.${_}`:"There are none.",tools:s(R,{children:[e.tools,n.length>0&&s(M,{onClick:g,children:"Download list"})]}),children:[s(ne,{items:l,step:30,children:f=>s("div",{class:"tiles",children:f.map(b=>s(Zt,{pass:t,row:b,onClick:()=>a(b),note:r?.(b)},b))})}),n.length>0&&s(ne,{items:n,step:25,children:f=>s(F,{head:["Sample","Label","Prediction",...m.map(([b])=>`${b}#`),...r?["Note"]:[],...d?["File"]:[]],rows:f.map(b=>({onClick:()=>a(b),cells:[vt(o,b),...xt(o,b),...m.map(([w,h])=>Xt[w](h(b))),...r?[r(b)]:[],...d?[d[o.at[b]]]:[]]}))})}),i!==void 0&&i<o.length&&s(or,{pass:t,row:i,onClose:()=>a(void 0)})]},e.title)}function or({pass:{rows:e,previews:t},row:n,onClose:r}){let{run:o,go:i}=T(),a=Y(o,"blame").at(-1),l=I(a,"blame").value,d=l?.errors.find(c=>ds(c,e,n)),[p,m]=xt(e,n),g={Output:e.output&&e.names.length>1?e.names[e.output[n]]:void 0,Label:p,Prediction:m,...Object.fromEntries(Object.entries(Yt(e)).map(([c,_])=>[c,Xt[c](_(n))])),"Source index":e.table.columns.source_index[e.at[n]],File:e.table.sources?.[e.at[n]]},u=e.output?"":`, cell=(${[e.label[n],e.prediction[n]].map(c=>e.table.kind==="multilabel"?JSON.stringify(e.names[c]):c).join(", ")})`;return s(ps,{title:`Sample ${vt(e,n)}`,onClose:r,children:[s("div",{class:"detail",children:[s(me,{preview:yt({rows:e,previews:t},n)}),s(bt,{facts:g})]}),l&&d?s(R,{children:[s(Ut,{blame:l,query:d.query}),s(M,{class:"link",onClick:()=>i({view:"blame",chosen:{folder:a?.path,query:d.query}}),children:"See the proof, and the other mistakes \u2192"})]}):oe(e,n)&&e.prediction[n]!==-1&&s(R,{children:[s("p",{class:"hint",children:"To see the training samples behind mistakes like this one, save their blame in the run's folder:"}),s("pre",{children:`blame(module, train_loader, val_loader, loop${u}).save(f"{trainer.log_dir}/blame")`})]})]})}var gs=`:root {
  color-scheme: light dark;
  --page: light-dark(#f4f5f7, #232427);
  --panel: light-dark(#fff, #303236);
  --soft: light-dark(#f1f3f6, #3a3d42);
  --border: light-dark(#dfe2e7, #474a50);
  --text: light-dark(#1d2330, #eceef1);
  --faint: light-dark(#626b7a, #a9afb9);
  --accent: light-dark(#2563c9, #7fb0ff);
  --mark: light-dark(#5b8fe3, #5b8fe3);
  --good: light-dark(#1c7a4a, #6fd19c);
  --bad: light-dark(#c0392b, #ff9285);
  --hot: light-dark(#f2705f, #c9483a);
  --chosen: color-mix(in srgb, var(--accent) 13%, transparent);
}
* {
  box-sizing: border-box;
}
body {
  margin: 0;
  background: var(--page);
  color: var(--text);
  font:
    14px / 1.45 system-ui,
    "Segoe UI",
    Roboto,
    sans-serif;
  font-variant-numeric: tabular-nums;
}
h2,
h3,
p,
dl,
dd,
figure {
  margin: 0;
}
h2 {
  font-size: 16px;
  font-weight: 600;
  overflow-wrap: anywhere;
}
h3 {
  margin-bottom: 8px;
  font-size: 14px;
  font-weight: 600;
}
b {
  font-weight: 600;
}
small,
.hint,
.faint {
  color: var(--faint);
}
small,
.hint {
  font-size: 12.5px;
}
.good {
  color: var(--good);
}
.bad {
  color: var(--bad);
}
pre,
code {
  font:
    12.5px / 1.6 ui-monospace,
    Menlo,
    Consolas,
    monospace;
}
pre {
  margin: 0;
  padding: 10px 14px;
  border-radius: 6px;
  background: var(--soft);
  white-space: pre-wrap;
  overflow-wrap: anywhere;
  text-align: left;
}
mark {
  border-radius: 2px;
  background: color-mix(in srgb, var(--hot) 35%, transparent);
  color: inherit;
}
kbd {
  padding: 0 6px;
  border: 1px solid;
  border-radius: 4px;
  font: inherit;
  font-size: 11.5px;
  opacity: 0.7;
}
summary {
  margin-bottom: 12px;
  color: var(--faint);
  cursor: pointer;
}

/* Controls */
button,
input,
select {
  color: inherit;
  font: inherit;
}
button {
  padding: 0;
  border: 0;
  background: none;
  text-align: inherit;
  cursor: pointer;
}
:focus-visible {
  outline: 2px solid var(--accent);
  outline-offset: 1px;
}
[tabindex="-1"]:focus-visible {
  outline: none;
}
.button,
select,
input {
  padding: 4px 10px;
  border: 1px solid var(--border);
  border-radius: 6px;
  background: var(--panel);
  font-size: 13px;
}
.button {
  white-space: nowrap;
}
.button:hover,
.pair:hover,
.tab:hover {
  background: var(--soft);
}
.button[aria-pressed="true"] {
  border-color: var(--accent);
  background: var(--chosen);
}
.button.primary {
  border-color: var(--accent);
  background: var(--accent);
  color: var(--panel);
  font-weight: 600;
}
.button.more {
  align-self: center;
}
.link {
  align-self: start;
  margin-top: auto;
  color: var(--accent);
  font-weight: 500;
}
.link:hover {
  text-decoration: underline;
}
.select,
.tools {
  display: flex;
  align-items: center;
  gap: 8px;
  min-width: 0;
}
.select > span {
  color: var(--faint);
  font-size: 13px;
}
select {
  min-width: 0;
  max-width: 300px;
  text-overflow: ellipsis;
}

/* The frame */
.top,
main {
  padding-inline: max(20px, 50% - 880px);
}
.top {
  position: sticky;
  top: 0;
  z-index: 3;
  display: flex;
  flex-wrap: wrap;
  justify-content: space-between;
  gap: 0 16px;
  border-bottom: 1px solid var(--border);
  background: var(--panel);
}
.top nav {
  display: flex;
  flex-wrap: wrap;
  gap: 0 24px;
}
.top .tools {
  gap: 16px;
  padding-block: 6px;
}
.question {
  padding: 13px 0 10px;
  border-bottom: 3px solid transparent;
  color: var(--faint);
  font-size: 15px;
  font-weight: 500;
}
.question:hover {
  color: var(--text);
}
.question[aria-pressed="true"] {
  border-color: var(--accent);
  color: var(--text);
}
main,
.stack,
.panel {
  display: flex;
  flex-direction: column;
  gap: 14px;
  min-width: 0;
}
main {
  padding-block: 14px;
}
.tabs {
  display: flex;
  flex-wrap: wrap;
  gap: 4px;
}
.tab {
  padding: 4px 14px;
  border-radius: 99px;
}
.tab[aria-pressed="true"] {
  background: var(--chosen);
  color: var(--accent);
}
.split {
  display: grid;
  grid-template-columns: minmax(0, 5fr) minmax(0, 6fr);
  gap: 14px;
  align-items: start;
}
/* Each side scrolls by itself, so that the samples stay in sight of what was clicked. */
@media (width >= 900px) and (height >= 560px) {
  .split > * {
    max-height: calc(100vh - 122px);
    overflow-y: auto;
    scrollbar-width: thin;
  }
}
:is(.stack, .panel) > * {
  flex: none;
}
.split.review {
  grid-template-columns: 460px minmax(0, 1fr);
}
.cards,
.columns {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(390px, 100%), 1fr));
  gap: 14px;
}
.columns {
  grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr));
  gap: 32px;
}
.columns h3 {
  margin: 0;
}
.panel,
.stat {
  border: 1px solid var(--border);
  border-radius: 10px;
  background: var(--panel);
}
.panel {
  gap: 12px;
  padding: 14px 16px 16px;
}
.panel > header {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  justify-content: space-between;
  gap: 6px 12px;
  min-height: 28px;
}
.panel > header + .hint {
  margin-top: -8px;
}
.words {
  margin-top: -4px;
  overflow-wrap: anywhere;
}
.empty {
  display: grid;
  gap: 12px;
  max-width: 640px;
  margin: 12vh auto 0;
  text-align: center;
}
.empty h2 {
  font-size: 19px;
}
.empty p,
.loading {
  color: var(--faint);
}
.empty pre {
  justify-self: center;
  border: 1px solid var(--border);
  background: var(--panel);
}
.loading {
  padding: 40px;
  text-align: center;
}
.notice {
  padding: 9px 14px;
  border-left: 3px solid #e0a21a;
  border-radius: 6px;
  background: color-mix(in srgb, #e0a21a 14%, var(--panel));
  overflow-wrap: anywhere;
}
.stats {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(170px, 1fr));
  gap: 14px;
}
.stats:empty,
.tiles:empty,
.figures:empty,
.thumbnails:empty {
  display: none;
}
.stat {
  display: grid;
  padding: 10px 16px;
}
.stat > span {
  color: var(--faint);
}
.stat strong {
  font-size: 26px;
  font-weight: 600;
  line-height: 1.3;
}
button.stat:hover,
.stat[aria-pressed="true"] {
  border-color: var(--accent);
}
.stat[aria-pressed="true"] {
  background: var(--chosen);
}
.badge {
  padding: 1px 8px;
  border-radius: 99px;
  background: color-mix(in srgb, currentcolor 14%, transparent);
  font-size: 12px;
  white-space: nowrap;
}
dialog {
  width: min(860px, 94vw);
  padding: 0;
  border: 0;
  border-radius: 10px;
  background: none;
  color: inherit;
}
dialog::backdrop {
  background: #0008;
}

/* Tables */
.scrolls {
  overflow-x: auto;
}
.list {
  width: 100%;
  border-collapse: collapse;
  font-size: 13px;
}
.list th {
  color: var(--faint);
  font-size: 12px;
  font-weight: 500;
  text-align: left;
}
.list :is(th, td) {
  max-width: 240px;
  padding: 5px 8px;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.list td {
  border-top: 1px solid var(--border);
}
.list td:has(.interval, .bar) {
  width: 34%;
}
.list .number {
  text-align: right;
}
.list tr {
  position: relative;
}
.list tr:has(.row):hover {
  background: var(--soft);
}
.list tr:has(.row[aria-pressed="true"]) {
  background: var(--chosen);
}
.row {
  max-width: 100%;
  overflow: hidden;
  text-overflow: ellipsis;
  vertical-align: bottom;
  white-space: nowrap;
}
.row::after {
  position: absolute;
  inset: 0;
  z-index: 1;
  content: "";
}
.list td:has(.cell) {
  width: 19%;
  padding: 2px;
}
.list .cell {
  height: 26px;
  padding-right: 6px;
  text-align: right;
}
.matrix {
  width: 100%;
  border-spacing: 2px;
  font-size: 12.5px;
}
.matrix :is(th, td) {
  padding: 0;
  font-weight: 500;
}
.matrix td:has(.cell) {
  width: var(--width);
}
.matrix th span {
  display: block;
  max-width: 110px;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.matrix th[scope="row"] span {
  margin-left: auto;
  padding-right: 6px;
  text-align: right;
}
.matrix th[scope="col"] {
  vertical-align: bottom;
}
.matrix th[scope="col"] span {
  margin: 0 auto 2px;
}
.matrix.slanted th[scope="col"] span {
  max-height: 100px;
  rotate: 180deg;
  writing-mode: vertical-rl;
}
.matrix .recall {
  padding-left: 6px;
  color: var(--faint);
  font-weight: 400;
  text-align: right;
}
.cell {
  display: block;
  width: 100%;
  min-width: 22px;
  height: clamp(30px, 2.7vw, 50px);
  border-radius: 4px;
  background: color-mix(in srgb, var(--hot) calc(12% + var(--share) * 78%), transparent);
  text-align: center;
}
.few .cell {
  height: 54px;
  font-size: 15px;
}
.cell.right {
  background: color-mix(in srgb, var(--mark) calc(8% + var(--share) * 30%), transparent);
}
.cell:disabled {
  background: color-mix(in srgb, var(--soft) 60%, transparent);
  cursor: default;
}
.cell:enabled:hover,
.cell[aria-pressed="true"] {
  outline: 2px solid var(--text);
  outline-offset: -2px;
}

/* Samples */
.tiles {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(104px, 1fr));
  gap: 6px;
}
.tiles.small {
  grid-template-columns: repeat(auto-fill, minmax(84px, 1fr));
}
.tiles.strip {
  grid-template-columns: repeat(auto-fill, minmax(84px, 1fr));
  grid-template-rows: auto;
  grid-auto-rows: 0;
  row-gap: 0;
  overflow: hidden;
}
.tiles:has(q) {
  grid-template-columns: repeat(auto-fill, minmax(250px, 1fr));
}
.tile {
  display: flex;
  flex-direction: column;
  gap: 3px;
  min-width: 0;
  padding: 4px;
  border: 2px solid transparent;
  border-radius: 8px;
  font-size: 12.5px;
  line-height: 1.35;
}
button.tile:hover {
  background: var(--soft);
}
.tile[aria-pressed="true"] {
  border-color: var(--accent);
  background: var(--chosen);
}
.caption {
  width: 100%;
}
.caption > span {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 6px;
}
.caption > .verdict {
  display: grid;
  grid-template: "label place" "said figure" / 1fr auto;
  gap: 0 6px;
}
.tile:has(img) .verdict.long {
  grid-template: "label label" "said said" "place figure" / 1fr auto;
}
.verdict > :nth-child(1) {
  grid-area: label;
}
.verdict > :nth-child(2) {
  grid-area: said;
}
.verdict > :nth-child(3) {
  grid-area: place;
}
.verdict > :nth-child(4) {
  grid-area: figure;
}
.verdict > small {
  justify-self: end;
}
.tile:has(img) .verdict.long > :nth-child(3) {
  justify-self: start;
}
.caption > small {
  display: block;
}
.caption :is(b, span, small) {
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.caption span small {
  flex: none;
  font-size: 11.5px;
}
.caption .bar {
  flex: 1;
  min-width: 0;
}
.caption .edit {
  display: block;
  color: var(--faint);
}
.decided .sample {
  opacity: 0.45;
}
.decided .edit {
  color: var(--good);
  font-weight: 600;
}
.decided.drop .edit {
  color: var(--bad);
}
.decided.relabel .edit {
  color: var(--accent);
}
.sample {
  width: 100%;
  border-radius: 5px;
  background: var(--soft);
}
img.sample {
  aspect-ratio: 1;
  object-fit: contain;
}
q.sample {
  flex: 1;
  max-height: 8.2em;
  padding: 7px 10px;
  overflow: auto;
  font-size: 13px;
  quotes: none;
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}
.sample.none {
  display: grid;
  place-content: center;
  aspect-ratio: 1;
  color: var(--faint);
  font-size: 12px;
}
.detail {
  display: flex;
  flex-wrap: wrap;
  gap: 16px;
}
.detail :is(img, .none) {
  width: 192px;
}
.detail q.sample {
  flex-basis: 100%;
  min-height: 6em;
  max-height: 16em;
  font-size: 15px;
}
.detail dl {
  display: grid;
  flex: 1;
  grid-template-columns: auto 1fr;
  gap: 4px 14px;
  align-content: start;
  align-items: baseline;
  overflow-wrap: anywhere;
}
dt {
  color: var(--faint);
  font-size: 13px;
  white-space: nowrap;
}
.large {
  font-size: 22px;
  font-weight: 600;
  line-height: 1.2;
}
.choices {
  display: grid;
  grid-template-columns: 1fr 1fr;
  gap: 6px;
}
.choice {
  position: relative;
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 8px;
  min-width: 0;
}
.button.choice,
.choice input {
  width: 100%;
  padding: 7px 10px;
}
.choice span {
  overflow: hidden;
  text-overflow: ellipsis;
}
.choice.primary {
  grid-column: 1 / -1;
}
label.choice kbd {
  position: absolute;
  right: 11px;
}
label.choice:is(:hover, :focus-within) kbd {
  display: none;
}
.pair {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  justify-content: space-between;
  gap: 4px 10px;
  margin: -4px -8px;
  padding: 4px 8px;
  border-radius: 6px;
  font-size: 13px;
  overflow-wrap: anywhere;
}
.pair > :first-child {
  flex: 1;
}
.thumbnails {
  display: flex;
  gap: 3px;
}
.thumbnails img {
  width: 48px;
}
.thumbnails:has(q),
.pair .case {
  flex-basis: 100%;
  min-width: 0;
}
.thumbnails q {
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.thumbnails q + q {
  display: none;
}
.case {
  padding: 6px 10px;
  border-radius: 6px;
  background: var(--soft);
  font-size: 13px;
}
.case p {
  display: flex;
  justify-content: space-between;
  gap: 16px;
  overflow-wrap: anywhere;
}
.case b {
  flex: none;
  max-width: 45%;
  font-weight: 500;
  text-align: right;
}
.figures {
  display: flex;
  flex-wrap: wrap;
  gap: 14px;
  align-items: start;
}
.figures img {
  max-width: min(100%, 820px);
  border-radius: 6px;
}

.span {
  display: grid;
  grid-template-columns: 84px 1fr;
  gap: 12px;
  align-items: baseline;
  padding-top: 8px;
  border-top: 1px solid var(--border);
}
.span p {
  line-height: 1.7;
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}
.span p span {
  border-radius: 2px;
  background: color-mix(in srgb, var(--hot) calc(var(--share) * 85%), transparent);
}
.span p span:hover {
  outline: 1px solid var(--text);
}
.masks {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr));
  gap: 14px 24px;
}
.masks figure {
  display: grid;
  grid-template-columns: repeat(3, 1fr);
  gap: 2px 4px;
}
.masks img.sample {
  aspect-ratio: auto;
  image-rendering: pixelated;
}
.legend {
  display: flex;
  flex-wrap: wrap;
  gap: 2px 14px;
  font-size: 12.5px;
}
.legend i {
  display: inline-block;
  width: 10px;
  height: 10px;
  margin-right: 5px;
  border-radius: 2px;
}

/* Charts */
.plot {
  position: relative;
  padding: 8px 14px 0;
  color: var(--faint);
  font-size: 11.5px;
}
.plot.with-y {
  padding-left: 62px;
}
.plot figcaption {
  margin-top: 20px;
  text-align: center;
}
.area {
  position: relative;
  border-bottom: 1px solid var(--faint);
}
.y-title {
  position: absolute;
  inset: 0 auto 36px 0;
  text-align: center;
  rotate: 180deg;
  writing-mode: vertical-rl;
}
.x-tick {
  position: absolute;
  top: calc(100% + 3px);
  translate: -50%;
}
.y-tick {
  position: absolute;
  inset-inline: 0;
  border-top: 1px solid color-mix(in srgb, var(--border) 60%, transparent);
}
.y-tick span {
  position: absolute;
  right: calc(100% + 6px);
  translate: 0 -50%;
}
.marks,
.bins,
.mirrored,
.area input {
  position: absolute;
  inset: 0;
  width: 100%;
  height: 100%;
}
.marks {
  pointer-events: none;
}
.marks line {
  stroke: var(--text);
  stroke-dasharray: 4 4;
  opacity: 0.6;
}
.marks circle {
  fill: var(--mark);
  opacity: 0.7;
}
.bins,
.mirrored {
  display: flex;
}
.bins > *,
.mirrored > span {
  position: relative;
  flex: 1;
}
.bin i {
  position: absolute;
  inset: auto 1px 0;
  background: var(--mark);
}
.bin .gap {
  border-block: 1px solid var(--hot);
  background: repeating-linear-gradient(135deg, var(--hatch) 0 1.5px, transparent 1.5px 5px);
}
.bin .gap.over {
  --hatch: var(--hot);
}
.bin .gap:not(.over) {
  --hatch: var(--panel);
  border-color: transparent;
}
.bin.sparse i {
  opacity: 0.4;
}
button.bin:hover,
.bin[aria-pressed="true"] {
  background: var(--chosen);
}
.bin[aria-pressed="true"] {
  outline: 2px solid var(--text);
  outline-offset: -1px;
  z-index: 1;
  border-radius: 2px;
}
.mirrored > span > span {
  display: flex;
  align-items: end;
  height: 50%;
}
.mirrored > span > span + span {
  align-items: start;
  border-top: 1px solid var(--border);
}
.mirrored i {
  flex: 1;
  margin-inline: 0.5px;
  background: var(--mark);
}
.mirrored i.bad {
  background: var(--hot);
}
.mirrored small {
  position: absolute;
  top: 0;
  left: 20%;
  font-size: 11.5px;
}
.mirrored small + small {
  top: auto;
  bottom: 2px;
  left: auto;
  right: 4%;
}
.threshold {
  position: absolute;
  inset-block: -6px 0;
  width: 2px;
  margin-left: -1px;
  background: var(--text);
}
.threshold::before {
  position: absolute;
  top: -4px;
  left: -7px;
  width: 16px;
  height: 16px;
  border: 3px solid var(--text);
  border-radius: 50%;
  background: var(--panel);
  box-sizing: border-box;
  content: "";
}
.area input {
  inset: -10px -8px 0;
  width: calc(100% + 16px);
  height: calc(100% + 10px);
  margin: 0;
  padding: 0;
  opacity: 0;
  cursor: ew-resize;
}
.area:has(input:focus-visible) .threshold::before {
  border-color: var(--accent);
}
.meters {
  display: grid;
  grid-template-columns: repeat(3, 1fr);
  gap: 16px;
}
.meters dd {
  font-size: 17px;
  font-weight: 600;
}
.bar,
.interval {
  position: relative;
  display: block;
  min-width: 60px;
}
:is(.bar, .interval):not(.good, .bad, .faint) {
  color: var(--mark);
}
.bar {
  height: 6px;
  border-radius: 3px;
  background: color-mix(in srgb, var(--faint) 18%, transparent);
}
.bar i {
  display: block;
  height: 100%;
  border-radius: inherit;
  background: currentcolor;
}
.interval {
  height: 18px;
}
.interval i {
  position: absolute;
}
.interval .line {
  inset-block: -5px;
  border-left: 1px dashed var(--faint);
}
.whisker {
  top: 7px;
  height: 4px;
  border-radius: 2px;
  background: currentcolor;
  opacity: 0.45;
}
.dot {
  top: 4px;
  width: 10px;
  height: 10px;
  margin-left: -5px;
  border-radius: 50%;
  background: currentcolor;
}
.dot.seed {
  opacity: 0.6;
}

@media (width < 900px) {
  .split,
  .split.review {
    grid-template-columns: minmax(0, 1fr);
  }
}
`;function bs(e){let t=T(),{listing:n,run:r,chosen:o}=t,i=[...n.runs.filter(f=>f!==r),r].flatMap(f=>qe(f).filter(b=>b!==t.pass&&(f===r||!b.superseded)).toReversed().map(b=>({run:f,folder:b,name:`${Ie(f,n)}: ${Ee(b,f,n)}`}))),a=f=>Number.parseInt(f?.parts.predictions??"",10),l=i.find(f=>Math.abs(a(f.folder)-a(t.pass))<100),d=i.find(f=>f.folder.path===o.folder)??l??i[0],{value:p,problem:m}=I(d?.folder,"predictions"),g=pt(d?.run??r,d?.folder,p?.fingerprint),u=W(()=>p&&dt(p),[p]),c=W(()=>u&&ls(u,e.rows),[u,e.rows]);if(!d)return s(B,{title:"There is no other pass to compare with",children:_e?"A report holds one run. TensorBoard's lit_attrib tab compares any two under its log folder.":"Evaluate another model on the same samples, and log it under this log folder."});let _=s(ce,{label:"Against",value:d.folder.path,options:i.map(f=>[f.folder.path,f.name]),onChange:f=>e.choose({folder:f})});return u&&Array.isArray(c)?s(cr,{pass:e,before:u,partner:c,previews:g,select:_}):s(C,{title:"Compare",tools:_,children:s(D,{problem:typeof c=="string"?c:m})})}function lr(e){return e.output?Object.fromEntries(Object.entries(Le(e)).map(([t,n])=>[t,Z(n)])):{Accuracy:S(new Oe(e).accuracy),ECE:O(ye(e).ece)}}function cr({pass:e,before:t,partner:n,previews:r,select:o}){let{rows:i,confusion:a}=e,{chosen:l}=T(),d=l.change??"fixed",{changed:p,samples:m,earlier:g,figures:u}=W(()=>{let P=(E,A)=>E.output?E.loss[A]:Number(oe(E,A)),q=E=>P(t,n[E])-P(i,E),ge=new Map;for(let E of N(i.length).filter(q)){let A=i.table.columns.source_index[i.at[E]];ge.set(A,(ge.get(A)??0)+q(E))}let K=E=>Math.abs(t.loss[n[E]]-i.loss[E]),[Pe,X]=[1,-1].map(E=>te(i,A=>E*q(A)>0).sort((A,L)=>K(L)-K(A)));return{changed:{fixed:Pe,broken:X},samples:[1,-1].map(E=>[...ge.values()].filter(A=>E*A>0).length),earlier:new Oe(t),figures:[t,i].map(lr)}},[i,t,n]),c=i.output?{fixed:"Closer",broken:"Further off"}:{fixed:"Fixed",broken:"Broken"},_=as(m[0],m[1]),f=_>=.05?"Neither is clearly better":`This pass is ${m[0]>m[1]?"better":"worse"} on more samples`,b=P=>a.count(P,P)-g.count(P,P),w=N(i.names.length).filter(b).sort((P,q)=>Math.abs(b(q))-Math.abs(b(P))),h=[t,i].map(P=>P.table.fingerprint?.split(":")),y=h[0]&&h[1]&&h[0][0]===h[1][0]&&h[0][1]!==h[1][1],k=Object.fromEntries(p[d].map(P=>[i.table.columns.index[i.at[P]],r[t.table.columns.index[t.at[n[P]]]]]));return s("div",{class:"split",children:[s("div",{class:"stack",children:[s(C,{title:f,tools:o,hint:`${i.output?"The sign test":"McNemar's exact test"} on the samples that changed gives p ${_<.001?"< 0.001":`= ${O(_)}`}.`,children:[y&&s(J,{children:"The labels of these passes agree, but their inputs do not. Trust this only if they are the same samples, prepared differently."}),s("div",{class:"stats",children:["fixed","broken"].map(P=>s(M,{class:"stat",pressed:P===d,onClick:()=>e.choose({...l,change:P}),children:[s("span",{children:c[P]}),s("strong",{class:P==="fixed"?"good":"bad",children:v(p[P].length)}),s("small",{children:[ae(i)," that ",i.output?"":"only ",P==="fixed"?"this pass":"the other"," has ",i.output?"closer":"right"]})]},P))}),s(F,{head:["Figure","The other#","This pass#"],rows:Object.keys(u[0]).map(P=>({cells:[P,u[0][P],u[1][P]]}))})]}),w.length>0&&s(C,{title:"Recall by class",hint:"The classes that changed most come first.",children:s(ne,{items:w,step:10,children:P=>s(F,{head:["Class","The other#","This pass#","More right#"],rows:P.map(q=>({cells:[i.names[q],S(g.recall(q)),S(a.recall(q)),ie(b(q),v)]}))})})})]}),s(pe,{pass:{...e,previews:y?e.previews:{...k,...e.previews}},found:p[d],title:c[d],note:P=>`before: ${i.output?Z(t.prediction[n[P]]):Q(i,t.prediction[n[P]])}`})]})}var Ye=e=>S(e,0),tn=e=>`${Ye(e/15)} to ${Ye((e+1)/15)}`;function _s(e){let{rows:t,choose:n}=e,{bins:r,ece:o}=W(()=>ye(t),[t]),i=r.map(p=>Math.abs(p.right-p.confidence)),a=T().chosen.bin??i.indexOf(Math.max(...i)),l=W(()=>te(t,p=>zt(t,p)===a),[t,a]),d=r.map((p,m)=>({...p,number:m})).filter(p=>p.count);return s("div",{class:"split",children:[s(C,{title:"Reliability",hint:`If the model's confidence can be trusted, each bar ends at the diagonal; the hatched part is what it misses by. Over these ${15} bins, the ECE is ${O(o)}. Click a bar for its samples.`,children:[s(nn,{rows:t,bin:a,height:280,onClick:p=>n({bin:p})}),s(F,{head:["Bin","Count#","Confidence#","Accuracy#","95% interval#"],rows:d.toReversed().map(p=>({cells:[tn(p.number),v(p.count),S(p.confidence/p.count),S(p.right/p.count),ft(p.right,p.count).map(Ye).join(" to ")],onClick:()=>n({bin:p.number}),pressed:p.number===a}))})]}),s(pe,{pass:e,found:l,title:`Confidence from ${tn(a)}`})]})}function nn(e){let{rows:t}=e,{bins:n}=W(()=>ye(t),[t]),r=o=>H([0,1],o);return s(le,{x:{span:[0,1],title:"Confidence",show:Ye},y:{span:[0,1],title:"Accuracy",show:Ye},height:e.height,children:[s("div",{class:"bins",children:n.map(({count:o,right:i,confidence:a},l)=>{if(!o)return s("span",{},l);let[d,p]=[i/o,a/o],m=`${tn(l)}: ${S(d)} of ${Ae(o,ae(t))} are right`;return s(M,{class:o<10?"bin sparse":"bin",title:m,pressed:l===e.bin,onClick:()=>e.onClick(l),children:[s("i",{style:{height:r(d)}}),s("i",{class:p>d?"gap over":"gap",style:{bottom:r(Math.min(d,p)),height:r(Math.abs(d-p))}})]},l)})}),s(gt,{})]})}var ur=20,pr=14,kt=50;function vs(e){let{rows:t,choose:n}=e,{cell:r}=T().chosen,o=W(()=>te(t,r?mt(t,...r):i=>oe(t,i)),[t,r]);return s("div",{class:"split",children:[s("div",{class:"stack",children:[t.yes&&s(gr,{...e}),t.table.kind==="multilabel"?s(hr,{...e}):s(dr,{...e})]}),s(pe,{pass:e,found:o,title:r?Xe(e,...r):"All mistakes",tools:r&&s(M,{onClick:()=>n({}),children:"All mistakes"})})]})}function Xe({rows:e},t,n){return n===-1?`\u201C${Q(e,t)}\u201D without a prediction`:e.table.kind==="multilabel"?`${t===n?"True":"False"} ${n%2?"positives":"negatives"} of \u201C${Q(e,t|1)}\u201D`:`\u201C${Q(e,t)}\u201D ${t===n?"predicted rightly":`taken for \u201C${Q(e,n)}\u201D`}`}function dr(e){let{rows:t,confusion:n,choose:r}=e,{cell:o}=T().chosen,[i,a]=j(""),l=t.names.map(g=>g.toLowerCase().includes(i.trim().toLowerCase())),d=i.trim()?n.cells.filter(g=>l[g.label]||l[g.prediction]):n.confused,p=t.names.length<=ur,m=p?N(t.names.length):mr(d.length?d:n.cells);return s(R,{children:[s(C,{title:"Confusion matrix",hint:`Rows are labels, and columns are predictions. Click a cell for its samples.${p?"":` These are ${m.length} of ${v(t.names.length)} classes; search for any other.`}`,tools:!p&&s("input",{type:"search",placeholder:"Find a class","aria-label":"Find a class",value:i,onInput:g=>a(g.currentTarget.value)}),children:s(fr,{...e,classes:m})}),(t.names.length>2||d.some(g=>g.prediction===-1))&&s(C,{title:i.trim()?`Cells of \u201C${i.trim()}\u201D`:"Most confused",children:s(ne,{items:d,step:10,children:g=>s(F,{head:["Label","Prediction","Count#","Share of the label#"],rows:g.map(({label:u,prediction:c,count:_})=>({cells:[Q(t,u),Q(t,c),v(_),S(_/n.support[u])],onClick:()=>r({cell:[u,c]}),pressed:o?.[0]===u&&o[1]===c}))})},i)})]})}function mr(e){let t=new Set;for(let{label:n,prediction:r}of e){if(t.size>=pr-1)break;t.add(n).add(r).delete(-1)}return[...t]}function fr({classes:e,...t}){let{rows:n,confusion:r}=t,o=Math.max(1,...e.flatMap(a=>e.map(l=>a===l?0:r.count(a,l)))),i=e.some(a=>n.names[a].length>30/e.length);return s("div",{class:"scrolls",children:s("table",{class:`matrix ${i?"slanted":""} ${e.length<6?"few":""}`,style:{"--width":`${90/e.length}%`},children:[s("thead",{children:s("tr",{children:[s("td",{}),e.map(a=>s("th",{scope:"col",title:n.names[a],children:s("span",{children:n.names[a]})},a)),s("th",{scope:"col",class:"recall",children:"Recall"})]})}),s("tbody",{children:e.map(a=>s("tr",{children:[s("th",{scope:"row",title:n.names[a],children:s("span",{children:n.names[a]})}),e.map(l=>s("td",{children:s(xs,{...t,cell:[a,l],fullest:a===l?r.support[a]:o})},l)),s("td",{class:"recall",children:S(r.recall(a),0)})]},a))})]})})}function xs({cell:e,fullest:t,...n}){let r=T().chosen.cell,o=n.confusion.count(...e),i=`${Xe(n,...e)}: ${v(o)}`;return s("button",{type:"button",class:e[0]===e[1]?"cell right":"cell",style:{"--share":o/Math.max(1,t)},disabled:!o,title:i,"aria-label":i,"aria-pressed":r?.[0]===e[0]&&r[1]===e[1],onClick:()=>n.choose({cell:e}),children:o?v(o):""})}var ys=e=>[[e,e+1],[e+1,e],[e+1,e+1],[e,e]];function hr(e){let{rows:t,confusion:n}=e,r=a=>n.count(a,a+1)+n.count(a+1,a),o=W(()=>N(t.names.length/2).sort((a,l)=>r(2*l)-r(2*a)),[t.table]),i=Math.max(...o.map(a=>r(2*a)));return s(C,{title:"Labels",hint:"Those with the most mistakes come first. Click a count for its samples.",children:s(ne,{items:o,step:15,children:a=>s(F,{head:["Label","False pos.#","False neg.#","True pos.#","True neg.#"],rows:a.map(l=>({cells:[t.names[2*l+1],...ys(2*l).map(d=>s(xs,{...e,cell:d,fullest:d[0]===d[1]?n.support[d[0]]:i},d.join()))]}))})})})}function gr({rows:e,confusion:t}){let{place:n,chosen:r,go:o}=T(),i=e.table.threshold,a=n.threshold??i,l=e.table.kind==="multilabel"&&r.cell?r.cell[0]>>1:void 0,d=W(()=>{let h=N(kt).map(()=>[0,0]);for(let y=0;y<e.length;y++){let k=e.yes?.[y]??Number.NaN;k>=0&&(l===void 0||e.label[y]>>1===l)&&h[Math.min(kt-1,Math.floor(k*kt))][e.label[y]%2]++}return h},[e.table,l]),p=l===void 0?N(e.names.length/2):[l],[m,,g]=N(3).map(h=>ee(p.map(y=>t.count(...ys(2*y)[h])))),u=g/(g+m),c=g/ee(p.map(h=>t.support[2*h+1])),[_,f]=p.length>1?["no","yes"]:e.names.slice(2*p[0]),b=h=>H([0,Math.log1p(Math.max(...d.flat()))],Math.log1p(h)),w=h=>o({threshold:h},{replace:!0});return s(C,{title:`Threshold ${a.toFixed(2)}`,hint:"Drag it to see what another threshold would give. The heights are logarithmic.",tools:a!==i&&s(M,{onClick:()=>w(),children:["Back to ",i]}),children:[s(le,{x:{span:[0,1],title:p.length>1?"Probability of yes, over all labels":`Probability of \u201C${f}\u201D`},height:130,children:[s("div",{class:"mirrored",children:[d.map(([h,y],k)=>{let P=(k+.5)/kt>a;return s("span",{children:[s("span",{children:s("i",{class:P?"":"bad",style:{height:b(y)}})}),s("span",{children:s("i",{class:P?"bad":"",style:{height:b(h)}})})]},k)}),s("small",{children:["Labelled ",f]}),s("small",{children:["Labelled ",_]})]}),s("i",{class:"threshold",style:{left:H([0,1],a)}}),s("input",{type:"range","aria-label":"Threshold",min:0,max:1,step:.01,value:a,onInput:h=>w(h.currentTarget.valueAsNumber)})]}),s("dl",{class:"meters",children:Object.entries({Precision:u,Recall:c,F1:2*u*c/(u+c)}).map(([h,y])=>s("div",{children:[s("dt",{children:h}),s("dd",{children:S(y)}),s(ke,{share:y||0})]},h))})]})}var Ct=25,br=1500;function ws(e){let{rows:t,choose:n}=e,{output:r=0,bin:o}=T().chosen,i=W(()=>te(t,u=>t.output?.[u]===r),[t,r]),a=Math.max(...de(i.map(u=>Ne(t,u)),0).map(Math.abs)),l=N(Ct).map(()=>[]);for(let u of i)l[Math.min(Ct-1,Math.floor((Ne(t,u)/a+1)/2*Ct))]?.push(u);let d=u=>`Errors from ${[u,u+1].map(c=>ve(a*(2*c/Ct-1))).join(" to ")}`,p=Math.sqrt(Math.max(...l.map(u=>u.length))),{MAE:m,RMSE:g}=Le(t,r);return s("div",{class:"split",children:[s("div",{class:"stack",children:[s(C,{title:"Errors",hint:`The MAE is ${Z(m)} and the RMSE ${Z(g)}. Heights are square roots of counts. Click a bar for its samples.`,tools:t.names.length>1&&s(ce,{label:"Output",value:String(r),options:t.names.map((u,c)=>[String(c),u]),onChange:u=>n({output:Number(u)})}),children:s(le,{x:{span:[-a,a],title:"Prediction minus label"},height:130,children:s("div",{class:"bins",children:l.map((u,c)=>s(M,{class:"bin",title:`${d(c)}: ${v(u.length)}`,pressed:c===o,onClick:()=>n({output:r,bin:c}),children:s("i",{style:{height:H([0,p],Math.sqrt(u.length))}})},c))})})}),s(C,{title:"Predictions against labels",hint:"A perfect model's dots would lie on the diagonal.",children:s(sn,{rows:t,output:r,height:280})})]}),s(pe,{pass:e,found:o===void 0?i:l[o],title:o===void 0?"All errors":d(o),tools:o!==void 0&&s(M,{onClick:()=>n({output:r}),children:"All errors"})})]})}function sn({rows:e,output:t,height:n}){let r=N(e.length).filter(d=>e.output?.[d]===t&&Number.isFinite(e.prediction[d])),o=Math.ceil(r.length/br),i=r.filter((d,p)=>p%o===0).map(d=>[e.label[d],e.prediction[d]]),a=de(i.flat(),.04),l=e.names.length>1?` of ${e.names[t]}`:"";return s(le,{x:{span:a,title:`Label${l}`},y:{span:a,title:"Prediction"},height:n,children:[s(ht,{x:a,y:a,points:i}),s(gt,{})]})}var _r={accuracy:"Accuracy",worst_class:"The worst class's recall",nll:"NLL",f1:"F1",mae:"MAE",rmse:"RMSE",r2:"R\xB2",iou:"IoU",dice:"Dice",own:"Your measure"},rn=["accuracy","worst_class"],vr={helped:"The edits helped",harmed:"The edits made the model worse"},xr={before:"No edits",after:"The edits",random:"Random edits"},on=({measure:e})=>_r[e]??e.replaceAll("_"," "),Pt=({measure:e},t)=>rn.includes(e)?S(t):ve(t),Ze=({measure:e},t)=>rn.includes(e)?ie(t,n=>S(n).replace("%","")):ie(t),an=({measure:e})=>rn.includes(e)?" points":"",ln=e=>e.measures.find(t=>t.measure===e.figures.measure)??e.measures[0];function ks(){let{value:e,problem:t,...n}=G("gain");if(!n.folder)return s(B,{title:"No edits of this run have been verified yet",code:'verify(loop, Edits.load("edits.csv"), test_loader).save(f"{trainer.log_dir}/gain")',children:"Verifying trains the model with and without your edits, and with as many random ones. Save the result in the run's folder, and it appears here."});if(!e)return s(D,{problem:t});let{verdict:r,runs:o,samples:i,notes:a}=e.figures;return s(C,{title:vr[r]??"The edits made no clear difference",hint:`The model was trained ${o} times in each way, and judged on ${v(i)} test samples. Each dot is one of those models.`,tools:s(Ce,{...n}),children:[a.map(l=>s(J,{children:l},l)),s("div",{class:"columns",children:e.measures.map(l=>s("section",{children:[s("h3",{children:[on(l),": ",Ze(l,l.change),an(l)]}),s("p",{class:"hint",children:["The 95% interval is ",Ze(l,l.low)," to ",Ze(l,l.high),"."]}),s(cn,{gain:e,measure:l})]},l.measure))})]})}function cn({gain:e,measure:t}){let n=o=>e.runs.filter(i=>!o||i.data===o).map(i=>i[t.measure]),r=de(n());return s(F,{head:["Trained with","Mean#","Each model"],rows:["before","after","random"].map(o=>({cells:[xr[o],Pt(t,t[o]),s("span",{class:`interval ${o==="after"?"":"faint"}`,children:n(o).map((i,a)=>s("i",{class:"dot seed",style:{left:H(r,i)}},a))},"runs")]}))})}var un=40;function Cs(){let{chosen:e,go:t}=T(),{value:n,problem:r,folder:o}=G("leaderboard");if(!o)return s(B,{title:"This run has no leaderboard",code:"python -m lit_attrib.run +experiment=lds_mnist",children:"The stage lds judges attribution methods by how well they predict real retraining."});if(!n)return s(D,{problem:r});let i=(n.methods.find(u=>u.attributor===e.method)??n.methods[0]).attributor,a=n.queries.query??[],l=n.queries[`lds:${i}`]??[],d=n.details.filter(u=>u.attributor===i),p=d.find(u=>u.query===e.query)??d[0],m=u=>O(l[a.indexOf(u)],2),g=()=>Be("queries.csv",[["query","lds"],...a.map((u,c)=>[u,l[c]])]);return s("div",{class:"split",children:[s("div",{class:"stack",children:[s(C,{title:"Leaderboard",hint:`The LDS says how well a method's scores predict real retraining. The line marks the noise ceiling, ${O(n.methods[0].ceiling)}, which a perfect method would reach.`,children:s(pn,{board:n,method:i,onClick:u=>t({chosen:{method:u}})})}),p&&s(C,{title:`The queries of ${i}`,hint:`Each of the ${v(a.length)} has its own correlation. These ${d.length} are evenly spread from the worst to the best.`,tools:s(M,{onClick:g,children:"Download all"}),children:[s(yr,{correlations:l}),s("div",{class:"tiles small",children:d.map(u=>s(fe,{preview:n.previews.queries?.[u.query],pressed:u===p,onClick:()=>t({chosen:{method:i,query:u.query}}),children:s("span",{children:[s("b",{children:m(u.query)}),s("small",{children:["#",u.query]})]})},u.query))})]})]}),p?s(C,{title:`Query #${p.query}, with a correlation of ${m(p.query)}`,hint:"Each dot is a subset of the training data. The better the method, the closer they lie to a rising line.",children:s(wr,{board:n,detail:p})}):s(C,{title:`The queries of ${i}`,children:s(he,{wanted:u=>u===`lds_queries_${i}`})})]})}function pn({board:e,method:t,onClick:n}){let r=[Math.min(0,...e.methods.map(o=>o.low??0))-.02,1];return s(F,{head:["Method","LDS#","95% interval","Seconds#"],rows:e.methods.map(o=>({cells:[o.attributor,O(o.lds),s(we,{span:r,value:o.lds,low:o.low,high:o.high,line:o.ceiling},"lds"),O(o.seconds,1)],onClick:()=>n(o.attributor),pressed:o.attributor===t}))})}function yr({correlations:e}){let t=N(un).map(()=>0);for(let n of e)n!==null&&t[Math.min(un-1,Math.floor((n+1)/2*un))]++;return s(le,{x:{span:[-1,1],title:"Spearman correlation"},height:70,children:s("div",{class:"bins",children:t.map((n,r)=>s("span",{class:"bin",title:`${v(n)} queries`,children:s("i",{style:{height:H([0,Math.max(...t)],n)}})},r))})})}function wr({board:e,detail:t}){let[n,r]=[t.predicted,t.actual].map(i=>de(i)),o=["harmful","helpful"].flatMap(i=>t[i].map((a,l)=>({index:a,score:t[`${i}_scores`][l],preview:e.previews.train?.[a]})));return s(R,{children:[s(le,{x:{span:n,title:"The subset's summed scores"},y:{span:r,title:`Retrained ${e.target}`},height:220,children:s(ht,{x:n,y:r,points:t.predicted.map((i,a)=>[i,t.actual[a]])})}),s(Kt,{titles:["Training samples that harm it most, by this method","Training samples that help it most"],samples:o})]})}var kr="lit_attrib.edits/1",Ps=8,dn={action:"keep",new_label:null};function Ss(e){let t=`lit_attrib:decisions:${e.id}`,n=()=>Ht("localStorage",t),[r,o]=j(n()??{}),[i,a]=j(!0);se(()=>{let d=p=>p.key===t&&o(n()??{});return addEventListener("storage",d),()=>removeEventListener("storage",d)},[t]);function l(d,p){let m={...i&&n()||r,[d]:p};a(jt("localStorage",t,m)),o(m)}return{decisions:r,decide:l,saved:i}}function Ts(e,t,n){let{rest:r,kind:o,fingerprint:i,chosen_on:a}=e,l=r.map(([m,g,u,c])=>({index:m,label:g,action:u,new_label:c})),d=[...e.suspects,...l],p=Ps*Math.ceil(a.length/Ps/d.length);return[["index","action","label","new_label","task","reviewed","format","fingerprint","chosen_on"],...d.map((m,g)=>{let{action:u,new_label:c}=t[m.index]??(n?m:dn),_=a.slice(g*p,(g+1)*p);return[m.index,u,m.label,u==="relabel"?c:null,o,t[m.index]?"yes":"no",kr,i,_&&`x${_}`]})]}var We=48;function Ms(){let{value:e,problem:t,...n}=G("queue");if(!n.folder)return s(B,{title:"This run's labels have not been checked yet",code:`curate(loop).report(f"{trainer.log_dir}/curation")
# or, from the one fit that you run anyway:
Trainer(callbacks=[LabelMonitor()])`,children:"Either of these finds the training labels that are probably wrong. You can then keep, drop or relabel each sample here."});if(!e)return s(D,{problem:t});let r=s(Ce,{...n});return e.suspects.length?s(Cr,{queue:e,select:r},e.id):s(C,{title:"No label is suspect",tools:r})}function fn(e,t,n){return typeof n!="number"?t.suggested_name||String(n):e.kind==="classes"?e.class_names[n]??String(n):Z(n)}var mn=(e,t,n)=>n.action==="relabel"?`relabel as ${fn(e,t,n.new_label)}`:n.action;function hn(e){let{queue:t,suspect:n,decision:r,...o}=e,i=r??n;return s(fe,{preview:t.previews[n.index],class:r&&`decided ${r.action}`,title:`#${n.index}: ${mn(t,n,i)}`,...o,children:[s("span",{children:[s("b",{children:n.label_name}),s("small",{children:n.p_wrong===null?`#${n.index}`:S(n.p_wrong,0)})]}),s("span",{class:"edit",children:[r&&"\u2713 ",i.action==="relabel"?`\u2192 ${fn(t,n,i.new_label)}`:i.action,!r&&"?"]})]})}function Cr({queue:e,select:t}){let{suspects:n}=e,{decisions:r,decide:o,saved:i}=Ss(e),[a,l]=j(()=>Math.max(0,n.findIndex(x=>!r[x.index]))),[d,p]=j(!0),m=Ke([]),g=Ke(null),u=n[a],c=r[u.index],_=Object.keys(e.class_names).map(Number).filter(x=>x!==u.label),f=u.new_label??(u.suggested===u.label?null:u.suggested),b=x=>fn(e,u,x);function w(x){l(Math.min(n.length-1,Math.max(0,x))),g.current?.focus({preventScroll:!0})}function h({action:x,new_label:V}){m.current.push({at:a,was:c}),o(u.index,{action:x,new_label:V}),w(a+1)}function y(){let x=m.current.pop()??{at:a};o(n[x.at].index,x.was),w(x.at)}let k={k:()=>h(dn),d:()=>h({action:"drop",new_label:null}),r:()=>f!==null&&h({action:"relabel",new_label:f}),c:()=>g.current?.querySelector("input")?.focus(),enter:()=>h(u),u:y,arrowleft:()=>w(a-1),arrowright:()=>w(a+1)};se(()=>g.current?.focus({preventScroll:!0}),[]),Gn(()=>{function x(V){let je=V.target.matches(V.key==="Enter"?"input, select, button":"input, select"),ze=k[V.key.toLowerCase()];!ze||je||V.ctrlKey||V.metaKey||V.altKey||(V.preventDefault(),ze())}return addEventListener("keydown",x),()=>removeEventListener("keydown",x)});let P=x=>b(x)===String(x)?b(x):`${b(x)} (${x})`,q=e.kind==="regression"&&u.label!==null;function ge(x){let V=x.value.trim().toLowerCase(),je=_.filter(Cn=>[P(Cn),b(Cn)].some(Bs=>Bs.toLowerCase()===V)),ze=q?[x.valueAsNumber].filter(Number.isFinite):je,As=q?"Type a number.":"Choose one of the other classes from the list.";x.setCustomValidity(ze.length===1?"":As),x.reportValidity()&&(x.value="",h({action:"relabel",new_label:ze[0]}))}let K=(x,V,je)=>s(M,{class:"button choice",onClick:()=>k[x.toLowerCase()]?.(),pressed:je,children:[s("span",{children:V}),s("kbd",{children:x})]}),Pe=n.filter(x=>r[x.index]).length,X=Ts(e,r,d),[E,A]=["drop","relabel"].map(x=>X.filter(V=>V[1]===x).length),L=a-a%We;return s("div",{class:"split review",children:[s("div",{class:"stack",children:[s("div",{ref:g,tabIndex:-1,children:s(C,{title:`Suspect ${v(a+1)} of ${v(n.length)}`,tools:s("span",{class:"hint",children:["#",u.index," ",u.source]}),children:[s("div",{class:"detail",children:[s(me,{preview:e.previews[u.index]}),s(bt,{facts:{Label:s("span",{class:"large",children:u.label_name??"unknown"}),"Wrong?":u.p_wrong===null?null:`${S(u.p_wrong,0)} likely`,[e.kind==="classes"?"Looks like":"Suggestion"]:u.suggested===u.label&&e.kind==="classes"?null:u.suggested_name,Reason:u.reason,"You chose":c&&s("span",{class:"good",children:mn(e,u,c)})}})]}),s("div",{class:"choices",children:[s(M,{class:"button choice primary",onClick:()=>h(u),children:[s("span",{children:["Accept: ",mn(e,u,u)]}),s("kbd",{children:"Enter"})]}),K("K","Keep",c?.action==="keep"),K("D","Drop",c?.action==="drop"),f!==null&&K("R",`Relabel as ${b(f)}`,c?.new_label===f),(_.length>1||q)&&s("label",{class:"choice",children:[s("input",{list:"classes",type:q?"number":"text",step:"any",placeholder:"Another label\u2026","aria-label":"Another label",onKeyDown:x=>{x.key==="Enter"&&ge(x.currentTarget),x.key==="Escape"&&w(a)}}),s("kbd",{children:"C"}),s("datalist",{id:"classes",children:_.map(x=>s("option",{value:P(x)},x))})]}),K("U","Undo")]})]})}),s(C,{title:`${v(Pe)} of ${v(n.length)} reviewed`,tools:s(M,{class:"button primary",onClick:()=>Be("edits.csv",X),children:"Download edits.csv"}),children:[s(ke,{share:Pe/n.length}),!i&&s(J,{children:"This browser does not let the page keep your decisions. Download them before you close it."}),s(ce,{label:"Samples not reviewed",value:String(d),options:[["true","get the proposed edit"],["false","stay as they are"]],onChange:x=>p(x==="true")}),s("p",{class:"hint",children:["The file drops ",v(E)," and relabels ",v(A),". Read it with"," ",s("code",{children:'Edits.load("edits.csv")'}),". Until then, your decisions are kept in this browser."]})]})]}),s(C,{title:`Suspects ${v(L+1)} to ${v(Math.min(L+We,n.length))}`,hint:"The likeliest errors come first, each with its label, the chance that it is wrong, and the edit. The arrow keys move through them.",tools:s(R,{children:[t,L>0&&s(M,{onClick:()=>w(L-We),children:"Previous"}),L+We<n.length&&s(M,{onClick:()=>w(L+We),children:"Next"})]}),children:s("div",{class:"tiles small",children:n.slice(L,L+We).map((x,V)=>s(hn,{queue:e,suspect:x,decision:r[x.index],pressed:x===u,onClick:()=>w(L+V)},x.index))})})]})}function $s(e){let t=T().pass,{value:n,problem:r}=I(t,"slices");return t?.parts.slices?n?s(Pr,{pass:e,found:n}):s(D,{problem:r}):s(B,{title:"This pass has no slices",code:"Trainer(callbacks=[Diagnostics(), ErrorSliceMonitor()])",children:"A slice is a group of samples that look alike to the model. This callback finds the groups in which it fails most."})}function gn(e,t,n){let r=new Set(Array.from(t.index).filter((o,i)=>t.slice[i]===n));return te(e,o=>r.has(re(e,o)))}function Pr({pass:e,found:t}){let{slices:n}=t,r=T().chosen.slice??n[0]?.slice,o=W(()=>gn(e.rows,t,r),[e.rows,t,r]),i=ee(n.map(a=>a.errors))/ee(n.map(a=>a.size));return s("div",{class:"split",children:[s(C,{title:"Slices",hint:`Groups of similar samples. Half of the samples formed them, and the other half gives these figures. A weak slice fails significantly more often than the rest; the line marks the overall ${S(i)}.`,children:s(ne,{items:n,step:20,children:a=>s(F,{head:["Slice","Wrong#","Error rate, with its 95% interval","Commonest mistake"],rows:a.map(l=>({cells:[s(R,{children:[l.slice," ",l.weak&&s("span",{class:"badge bad",children:"weak"})]}),`${v(l.errors)} of ${v(l.size)}`,s(we,{span:[0,1],value:l.error_rate,low:l.low,high:l.high,line:i,tone:l.weak?"bad":""},"rate"),l.errors?`${l.label} as ${l.prediction}`:""],onClick:()=>e.choose({slice:l.slice}),pressed:l.slice===r}))})})}),s(pe,{pass:e,found:o,title:`Slice ${r}, from both halves`})]})}var bn=e=>e.id.split("::").at(-1),_n=e=>e.toSorted((t,n)=>+(t.status==="passed")-+(n.status==="passed")||(n.failure_rate??0)-(t.failure_rate??0)),vn=e=>/^files\/\w+\./.test(e.inputs[0]);function Rs(){let{chosen:e,go:t}=T(),{value:n,problem:r,...o}=G("behavior");if(!o.folder)return s(B,{title:"This run has no behavioural tests",code:"Trainer(callbacks=[BehaviorMonitor(suite)])",children:"A behavioural test checks a habit of the model, such as giving the same answer after a typo. This callback runs a suite of them."});if(!n)return s(D,{problem:r});let i=_n(n.tests),a=i.find(p=>p.id===e.test)??i[0],l=p=>p.replace(/[^A-Za-z0-9]/g,""),d=p=>p.startsWith("behavior_worst_")&&l(a.id.replace(".py::","")).endsWith(l(p.slice(15)));return s("div",{class:"split",children:[s(C,{title:"Behavioural tests",hint:"The line marks the failure rate that a test allows.",tools:s(Ce,{...o}),children:s(F,{head:["Test","Result","Failed#","Failure rate"],rows:i.map(p=>({cells:[bn(p),s("span",{class:`badge ${p.status==="passed"?"good":p.status==="not_applicable"?"":"bad"}`,children:p.status.replace("_"," ")},"status"),`${v(p.failed)} of ${v(p.failed+p.passed)}`,s(we,{span:[0,1],value:p.failure_rate,low:p.interval[0],high:p.interval[1],line:p.max_failure_rate,tone:p.status==="passed"?"":"bad"},"rate")],onClick:()=>t({chosen:{...e,test:p.id}}),pressed:p===a}))})}),a&&s(C,{title:a.id,hint:a.cases.length?`The worst ${a.cases.length} of the ${v(a.failed+a.errored)} cases that it does not pass.`:"No case fails.",children:[s(he,{wanted:d}),a.cases.map(p=>s(xn,{test:a,failed:p},p.number))]})]})}function xn({test:e,failed:t}){let n=!t.worst||["minimum_functionality","mft"].includes(e.test_type),[r,o]=[t.inputs[0],t.inputs[t.worst]].map(l=>l.split(/(\b)/)),i=l=>{let[d,p,m]=[t.predictions[l],t.probabilities[l],t.labels[l]];return[d,p!==null&&`(${S(p,0)})`,n&&m!==null&&`but should be ${[m].flat().join(" or ")}`].filter(g=>g!==null&&g!==!1).join(" ")},a=(l,d)=>l.map((p,m)=>n||d.includes(p)?p:s("mark",{children:p},m));return s("div",{class:"case",children:[(n?[t.worst]:[0,t.worst]).map(l=>s("p",{children:[s("span",{children:vn(t)?`Case ${t.number}${n?"":l?", changed":", original"}`:l?a(o,r):a(r,o)}),s("b",{class:l===t.worst?"bad":"",children:i(l)})]},l)),t.error&&s("p",{class:"bad",children:t.error})]})}function Es(){let{pass:e}=T(),{value:t,problem:n}=I(e,"worst");if(!e?.parts.worst)return s(B,{title:"This pass did not store its worst samples",children:"A pass does so when it draws its figures. Choose another."});if(!t)return s(D,{problem:n});let{images:r}=t;return s(C,{title:r?"The worst images":"The worst spans",hint:r?"Each image is beside its true and its predicted mask.":"The redder a token, the higher its loss. Point at one to see what the model predicted.",children:[s(yn,{found:t}),r&&s(ne,{items:r,step:20,children:o=>s(F,{head:["Image","Loss#","Accuracy#","IoU#","File"],rows:o.map(i=>({cells:[`#${i.index}`,O(i.loss),S(i.accuracy),O(i.iou),i.source]}))})})]})}function yn({found:e,most:t}){return e.images?s(Tr,{found:e,most:t}):s(Sr,{found:e,most:t})}function Sr({found:{spans:e=[],tokens:t=[]},most:n}){let r=Math.max(1e-9,...t.map(o=>o.loss??0));return e.slice(0,n).map(({span:o,index:i,loss:a})=>s("div",{class:"span",children:[s("small",{children:["#",i,", ",O(a,2)]}),s("p",{children:t.filter(l=>l.span===o).map(l=>s("span",{style:{"--share":(l.loss??0)/r},title:l.loss===null?"Not scored":`\u201C${l.label}\u201D, predicted as \u201C${l.prediction}\u201D, loss ${O(l.loss,2)}`,children:l.text.replaceAll(`
`,"\u21B5")},l.position))})]},o))}function Tr({found:{images:e=[],previews:t,figures:n},most:r}){let o=e.filter(a=>t.truth?.[a.index]).slice(0,r),i=a=>/^#[0-9a-f]{6}$/.exec(n.colours?.[a]??"")?.[0];return s(R,{children:[!r&&o.length>0&&s("p",{class:"legend",children:n.class_names?.map((a,l)=>s("span",{children:[s("i",{style:{background:i(l)}}),a]},l))}),s("div",{class:"masks",children:o.map(({index:a,loss:l,iou:d})=>s("figure",{children:[["input","truth","prediction"].map(p=>s(me,{preview:t[p]?.[a]},p)),s("small",{children:["#",a,", loss ",O(l,2)]}),s("small",{children:"Truth"}),s("small",{children:["Prediction, IoU ",O(d,2)]})]},a))})]})}var wn=6,kn={regression:{title:"Errors",part:"predictions",view:"errors",link:"See all errors",evidence:Nr},worst:{title:"Worst samples",part:"worst",view:"worst",link:"See more of them",evidence:Or},classification:{title:"Accuracy",part:"predictions",view:"confusion",link:"See all mistakes",evidence:Lr},confusion:{title:"Confusion",part:"predictions",view:"confusion",link:"Open the confusion matrix",evidence:Fr},calibration:{title:"Confidence",part:"predictions",view:"confidence",link:"Open the reliability diagram",evidence:Ar},slices:{title:"Slices",part:"slices",view:"slices",link:"See all slices",evidence:Br},behavior:{title:"Behaviour",part:"behavior",view:"tests",link:"See all tests",evidence:qr},blame:{title:"Blame",part:"blame",view:"blame",link:"See the samples behind them",evidence:Ir},proof:{title:"Proof",part:"blame",view:"blame",link:"See the blamed samples",evidence:Dr},lds:{title:"Attribution methods",part:"leaderboard",view:"methods",link:"Open their queries",evidence:Wr},audit:{title:"Audit",part:"queue",view:"review",link:"Review the suspects",evidence:Ns},curation:{title:"Labels",part:"queue",view:"review",link:"Review the suspects",evidence:Ns},gain:{title:"Gain",part:"gain",view:"gain",link:"See all measures",evidence:Hr}},St=Object.keys(kn),Mr=["worst","slices","behavior","blame","lds"],et=["caveats","regression","worst","classification","confusion","calibration","slices"];function He({subject:e}){let t=e.split("/")[0].split("_").at(-1)??"";return St.includes(t)||t==="caveats"?t:e}function Os(){let{run:e,pass:t}=T(),{pass:n,problem:r}=Qt(),[o,i]=j(!1),a=qe(e),l=Y(e,"findings").filter(h=>h===t||!(h.superseded||a.includes(h)&&h.path!==e.name)).sort((h,y)=>+(h.path===e.name)-+(y.path===e.name)),d=Re(l,"findings"),p=d.flatMap(({value:h},y)=>(h?.findings??[]).filter(k=>!t||l[y]===t||!(k.heading&&et.includes(He(k)))).map(k=>({...k,folder:l[y]}))),m=[...n&&t&&!t.parts.findings?$r(n).map(h=>({...h,folder:t})):[],...p],g=Mr.flatMap(h=>{let{part:y}=kn[h],k=Y(e,y).findLast(q=>q===t||!et.includes(h));return k&&!m.some(q=>He(q)===h)&&!(h==="worst"&&n?.rows.output)?[{subject:h,heading:"",sentences:[],folder:k}]:[]}),u=h=>m.find(y=>y.sentences.join()===h.sentences.join())===h,c=[...m.filter(u),...d.every(h=>h.value||h.problem)?g:[]],_=h=>["run","caveats"].includes(He(h)),f=h=>St.includes(He(h))?St.indexOf(He(h)):St.length,b=[r,...d.map(h=>h.problem)].filter(Boolean),w=d.some(h=>!h.value&&!h.problem)||t&&!n&&!r;return s("div",{class:"stack",children:[[...new Set([...b,...c.filter(_).flatMap(h=>h.sentences)])].map(h=>s(J,{children:h},h)),n&&s(Jt,{rows:n.rows}),s(Er,{pass:n,waiting:!!(t&&!n&&!r)}),s("div",{class:"cards",children:c.filter(h=>!_(h)).sort((h,y)=>f(h)-f(y)).map(h=>s(Rr,{finding:h,pass:n},`${h.folder.path} ${h.subject} ${h.sentences[0]}`))}),!c.length&&!b.length&&(w?s(D,{}):s(B,{title:"Nothing has been put into words yet",children:"The views above show what this run has stored so far."})),Y(e,"figures").length>0&&s("details",{onToggle:h=>i(h.currentTarget.open),children:[s("summary",{children:"All figures, as they were saved"}),o&&s(he,{wanted:()=>!0})]})]})}function $r(e){let{rows:t,confusion:n}=e,{partial:r,caveats:o}=t.table,i={caveats:[...r?[`PARTIAL: the evaluation was stopped, because ${r}.`]:[],...o]};return t.length&&t.output?i.regression=[`The mean absolute error is ${Z(Le(t).MAE)}.`]:t.length&&(i.classification=[`Accuracy is ${S(n.accuracy)}.`],i.confusion=n.confused.slice(0,1).map(a=>`The commonest mistake is ${Xe(e,a.label,a.prediction)} (${v(a.count)}).`),i.calibration=[`The ECE is ${O(ye(t).ece)}.`]),Object.entries(i).flatMap(([a,l])=>l.length?[{subject:a,heading:"",sentences:l}]:[])}function Rr({finding:e,pass:t}){let{run:n,pass:r,go:o}=T(),i=He(e),a=kn[i],l=a?Y(n,a.part):[],d=et.includes(i)?l.find(u=>u===r):l.find(u=>u===e.folder)??l.at(-1),p=u=>o({view:a?.view,threshold:void 0,chosen:{...et.includes(i)?{}:{folder:d?.path},...u}}),m=i.replaceAll("_"," ")||"other",g=a?.title??m[0].toUpperCase()+m.slice(1);return s(C,{title:g,tools:!et.includes(i)&&s("span",{class:"hint",children:e.heading}),children:[e.sentences.length>0&&s("p",{class:"words",children:e.sentences.join(" ")}),a&&d?s(R,{children:[s(a.evidence,{pass:t,folder:d,open:p}),s(M,{class:"link",onClick:()=>p(),children:[a.link," \u2192"]})]}):i&&s(he,{wanted:u=>u.startsWith(i)})]})}function Er({pass:e,waiting:t}){let{go:n}=T(),r=G("gain").value,o=G("behavior").value?.tests,i=G("leaderboard").value?.methods[0],a=G("queue").value?.figures,l=W(()=>e&&!e.rows.output?ye(e.rows).ece:void 0,[e?.rows]),d=u=>()=>n({view:u,chosen:{},threshold:void 0}),p=r&&ln(r),{rows:m,confusion:g}=e??{};return s("div",{class:"stats",children:[t&&["Accuracy","Mistakes","ECE"].map(u=>s(ue,{name:u,value:"\u2026",children:"\xA0"},u)),m?.output&&Object.entries(Le(m)).map(([u,c])=>s(ue,{name:u,value:Z(c),onClick:d("errors"),children:["over ",v(m.length)," values"]},u)),m&&g&&g.total>0&&s(R,{children:[s(ue,{name:"Accuracy",value:S(g.accuracy),onClick:d("confusion"),children:ae(m)==="samples"?`95% interval ${ft(m.length-g.mistakes,m.length+m.table.unlisted).map(u=>S(u)).join(" to ")}`:`over all ${ae(m)}`}),s(ue,{name:"Mistakes",value:v(g.mistakes),onClick:d("confusion"),children:["of ",v(g.total)," ",ae(m)]}),s(ue,{name:"ECE",value:O(l),onClick:d("confidence"),children:"confidence against accuracy"})]}),o&&s(ue,{name:"Tests passed",value:v(o.filter(u=>u.status==="passed").length),onClick:d("tests"),children:["of ",o.length," behavioural tests"]}),i&&s(ue,{name:"Best LDS",value:O(i.lds),onClick:d("methods"),children:i.attributor}),a?.estimated_wrong!=null&&s(ue,{name:"Wrong labels",value:`\u2248 ${v(a.estimated_wrong)}`,onClick:d("review"),children:["of ",v(a.samples)," samples"]}),p&&s(ue,{name:"Gain from the edits",value:Ze(p,p.change)+an(p),tone:{helped:"good",harmed:"bad"}[r.figures.verdict],onClick:d("gain"),children:[on(p),", ",Pt(p,p.before)," to ",Pt(p,p.after)]})]})}function Nr({pass:e}){return e&&s(sn,{rows:e.rows,output:0,height:160})}function Or({folder:e}){let t=I(e,"worst").value;return t&&s(yn,{found:t,most:2})}function Lr({pass:e,open:t}){if(!e)return null;let{rows:n,confusion:r}=e,o=i=>[i,r.confused.find(a=>a.label===i)?.prediction??i];return s(F,{head:["Weakest classes","Recall#","","Count#"],rows:r.weakest.slice(0,5).map(i=>({cells:[n.names[i],S(r.recall(i),0),s(ke,{share:r.recall(i)},"recall"),v(r.support[i])],onClick:()=>t({cell:o(i)})}))})}function Fr({pass:e,open:t}){return e?.confusion.confused.slice(0,3).map(({label:n,prediction:r,count:o})=>s(M,{class:"pair",onClick:()=>t({cell:[n,r]}),children:[s("span",{children:[Xe(e,n,r)," ",s("small",{children:["(",v(o),")"]})]}),s("span",{class:"thumbnails",children:wt(e,te(e.rows,mt(e.rows,n,r))).slice(0,4).map(i=>s(me,{preview:yt(e,i)},i))})]},`${n} ${r}`))}function Ar({pass:e,open:t}){return e&&s(nn,{rows:e.rows,height:120,onClick:n=>t({bin:n})})}function Br({pass:e,folder:t,open:n}){let r=I(t,"slices").value,o=r?.slices.find(a=>a.weak)?.slice;if(!e||!r)return null;if(o===void 0)return s("p",{class:"hint",children:["None of the ",v(r.slices.length)," slices is weak."]});let i=gn(e.rows,r,o).filter(a=>oe(e.rows,a));return s("div",{class:"tiles strip",children:wt(e,i).slice(0,wn).map(a=>s(Zt,{pass:e,row:a,onClick:()=>n({slice:o})},a))})}function qr({folder:e,open:t}){return _n(I(e,"behavior").value?.tests??[]).filter(r=>r.status!=="passed"&&r.cases.length).slice(0,3).map(r=>s(M,{class:"pair",onClick:()=>t({test:r.id}),children:[s("span",{children:[bn(r)," ",s("small",{children:[S(r.failure_rate)," fail"]})]}),!vn(r.cases[0])&&s(xn,{test:r,failed:r.cases[0]})]},r.id))}function Ir({folder:e,open:t}){let n=I(e,"blame").value;return s("div",{class:"tiles strip",children:n?.errors.slice(0,wn).map(r=>s(Vt,{blame:n,error:r,onClick:()=>t({query:r.query})},r.query))})}function Dr({folder:e}){let t=I(e,"blame").value;return t&&s(Gt,{blame:t,brief:!0})}function Wr({folder:e,open:t}){let n=I(e,"leaderboard").value;return n&&s(pn,{board:n,onClick:r=>t({method:r})})}function Ns({folder:e,open:t}){let n=I(e,"queue").value;return s("div",{class:"tiles strip",children:n?.suspects.slice(0,wn).map(r=>s(hn,{queue:n,suspect:r,onClick:()=>t()},r.index))})}function Hr({folder:e}){let t=I(e,"gain").value;return t&&s(cn,{gain:t,measure:ln(t)})}var Ls=["classes","multilabel","tokens","pixels"],Fs={"What was found?":[{view:"findings",name:"Findings",has:"findings",content:s(Os,{})}],"Where is it wrong?":[{view:"worst",name:"Worst samples",has:"worst",content:s(Es,{}),kinds:["tokens","pixels"]},{view:"errors",name:"Errors",has:"predictions",content:s(De,{view:ws}),kinds:["regression"]},{view:"confusion",name:"Confusion",has:"predictions",content:s(De,{view:vs}),kinds:Ls},{view:"confidence",name:"Confidence",has:"predictions",content:s(De,{view:_s}),kinds:Ls},{view:"slices",name:"Slices",has:"slices",content:s(De,{view:$s}),kinds:["classes"]},{view:"tests",name:"Behavioural tests",has:"behavior",content:s(Rs,{})},{view:"compare",name:"Compare",has:"predictions",content:s(De,{view:bs})}],"Why?":[{view:"blame",name:"Blame",has:"blame",content:s(ms,{})},{view:"methods",name:"Attribution methods",has:"leaderboard",content:s(Cs,{})}],"What do I change?":[{view:"review",name:"Review labels",has:"queue",content:s(Ms,{})},{view:"gain",name:"Gain",has:"gain",content:s(ks,{})}]};function jr(){let{value:e,problem:t}=ss(),[n,r]=is(),o=e?.runs.find(f=>f.name===n.run)??e?.runs[0],i=o?qe(o):[],a=i.find(f=>f.path===n.pass)??i.at(-1),l=I(a,"predictions").value?.kind??"classes";if(!e||!o)return s("main",{children:e?s(zr,{logdir:e.logdir}):s(D,{problem:t})});let d=(f,b)=>r({run:o.name,...f},b),p=f=>f.filter(b=>b.kinds?.includes(l)??!0),m=Object.values(Fs).find(f=>f.some(b=>b.view===n.view))??[],g=p(m),u=g.find(f=>f.view===n.view)??g[0],c=f=>Y(o,f.has).length>0,_=f=>d({view:f.view,chosen:{}});return s(Wt.Provider,{value:{listing:e,run:o,pass:a,place:n,chosen:n.chosen??{},go:d},children:[s("header",{class:"top",children:[s("nav",{"aria-label":"Questions",children:Object.entries(Fs).map(([f,b])=>s(M,{class:"question",pressed:b===m,onClick:()=>_(p(b).find(c)??p(b)[0]),children:f},f))}),s("div",{class:"tools",children:[_e?s("span",{class:"hint",children:Ie(o,e)}):s(ce,{label:"Run",value:o.name,options:e.runs.map(f=>[f.name,Ie(f,e)]),onChange:f=>r({run:f,pass:void 0,threshold:void 0,chosen:{}})}),a&&i.length>1&&s(ce,{label:"Pass",value:a.path===n.pass?a.path:"",options:[["",`Latest (${Ee(i[i.length-1],o,e)})`],...i.toReversed().map(f=>[f.path,Ee(f,o,e)])],onChange:f=>d({pass:f||void 0})})]})]}),s("main",{children:[t&&s(J,{children:t}),g.length>1&&s("nav",{class:"tabs","aria-label":"Views",children:g.map(f=>s(M,{class:c(f)?"tab":"tab faint",pressed:f===u,onClick:()=>_(f),children:f.name},f.view))}),s(Vr,{children:u?.content},`${o.name} ${u?.view}`)]})]})}var zr=({logdir:e})=>s(B,{title:`There are no results of lit_attrib in ${e} yet`,code:"Trainer(callbacks=[Diagnostics()])",children:"Train with this callback, and they will appear here after the first validation. If you have done so, check that --logdir names the folder that your logger writes to."});function Vr({children:e}){let[t]=Jn();return t?s(J,{children:["These results cannot be shown. Their files may have been altered. (",String(t),")"]}):e}function Ur(){let e=parent.document.body,t=()=>{document.documentElement.style.colorScheme=e.classList.contains("dark-mode")?"dark":"light"};new MutationObserver(t).observe(e,{attributeFilter:["class"]}),t()}function Kr(){document.head.append(Object.assign(document.createElement("style"),{textContent:gs})),_e||Ur(),Bn(s(jr,{}),document.body.appendChild(document.createElement("div")))}_e&&Kr();export{Kr as render};
